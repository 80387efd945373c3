"""Two threads on one stream: each call either counts or raises."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from twogate.errors import InputError


def counter(kind, width, folder):
    """A model whose output is the sum of its inputs so far."""
    weights = {"weight_ih_l0": np.ones((width, 1), "f4"), "weight_hh_l0": np.eye(width, dtype="f4")}
    layer = tg.RNN.from_state_dict(weights, activation="relu")
    if kind != "graph":
        return (layer if kind == "layer" else tg.Chain([layer])), np.ones(1, np.float32)
    tg.save(layer, folder / "m.onnx", stateful=True)
    whole = tg.load(folder / "m.onnx", states={"h0": "hn"})
    return whole, np.ones((1, 1, 1), np.float32)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kind", ["layer", "chain", "graph"])
def test_no_step_is_lost(kind, compiled, tmp_path):
    if compiled and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    width = 256 if (kind, compiled) == ("layer", False) else 4  # wide, it lets other threads run
    model, x = counter(kind, width, tmp_path)
    stream, refusals = (tg.compile(model) if compiled else model).stream(), []

    def feed(call, argument, steps):
        done = 0
        for _ in range(200_000):
            if len(refusals) >= 20 and done >= 100:
                break
            try:
                call(argument)
                done += steps
            except InputError as error:
                refusals.append(str(error))
        return done

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            calls = [(stream.step, x, 1)] * 2 + [(stream.process, np.stack([x] * 8), 8)]
            done = sum(each.result() for each in [pool.submit(feed, *call) for call in calls])
    finally:
        sys.setswitchinterval(interval)
    assert_allclose(stream.step(x), done + 1, rtol=0, atol=0)
    assert refusals
    assert all("Another thread" in refusal for refusal in refusals)
