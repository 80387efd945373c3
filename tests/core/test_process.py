"""How the core lives in a process: threads, fork, floating-point flags and start-up."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import twogate as tg
from twogate import _native
from twogate.core import engine


@pytest.fixture
def four_threads():
    before = engine.num_threads()
    tg.set_num_threads(4)
    yield
    tg.set_num_threads(before)


def test_python_threads_share_a_layer(four_threads):
    layer, rng = tg.LSTM(16, 48, num_layers=2, bidirectional=True), np.random.default_rng(0)
    inputs = [rng.standard_normal((batch, 30, 16)) for batch in rng.integers(1, 50, 64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(layer, inputs))
    tg.set_num_threads(1)
    for x, (y, _) in zip(inputs, results, strict=True):
        assert_array_equal(y, layer(x)[0])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_child_forked_while_the_pool_is_busy_gets_its_own(python):
    script = """
import os, signal, threading, warnings, numpy as np, twogate as tg
warnings.simplefilter("ignore")
tg.set_num_threads(3)
layer, x = tg.GRU(8, 64), np.random.default_rng(0).standard_normal((32, 50, 8))
expected, stop = layer(x)[0], threading.Event()
def keep_busy():
    while not stop.is_set():
        layer(x)
threading.Thread(target=keep_busy).start()
for _ in range(10):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if all((layer(x)[0] == expected).all() for _ in range(3)) else 1)
    print(os.waitpid(child, 0)[1])
stop.set()
"""
    assert python(script).split() == ["0"] * 10


@pytest.mark.parametrize("call", ["layer(x)", "stream.step(x[:, 0])"])
def test_python_exits_cleanly_while_a_daemon_thread_is_in_a_call(python, call):
    script = f"""
import threading, time, numpy as np, twogate as tg
layer, x = tg.GRU(64, 64), np.ones((16, 4, 64), np.float32)
stream = layer.stream(16)
def keep_busy():
    while True:
        {call}
threading.Thread(target=keep_busy, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert python(script) == "done\n"


def test_subnormals_are_flushed_inside_a_call_only(isa):
    tiny = np.float32(1e-40)
    weights = {"weight_ih_l0": np.ones((1, 1), "f4"), "weight_hh_l0": np.ones((1, 1), "f4") / 2}
    layer = tg.RNN.from_state_dict(weights, activation="linear")
    y, _ = layer(np.eye(200, 1))
    assert_array_equal(y[:127, 0], 0.5 ** np.arange(127))
    assert not y[127:].any()
    layer.stream().step([1])
    assert (tiny * np.float32(0.5)).view(np.uint32) > 0


def test_importing_loads_numpy_and_the_core_alone(python):
    script = """
import sys, numpy
before = set(sys.modules)
import twogate
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert set(python(script).split()) - {"numpy"} == {"twogate"}


INFO = "from twogate.cli.app import main; main(['info', '--json'])"


@pytest.mark.parametrize("name", _native.instruction_sets())
def test_the_environment_chooses_the_instruction_set(python, name):
    assert json.loads(python(INFO, TWOGATE_ISA=name))["instruction_set"] == name


def test_an_unknown_instruction_set_is_refused(python):
    with pytest.raises(
        AssertionError, match=r"^Error: TWOGATE_ISA must be one of baseline.*'sse9'"
    ):
        python(INFO, TWOGATE_ISA="sse9")


def test_info_names_the_version_and_the_extras(cli):
    result = cli("info")
    assert result.returncode == 0
    assert result.stdout.startswith(f"twogate {tg.__version__}\ninstruction set: ")
    assert "torch: 2." in result.stdout
    assert "sklearn: 1." in result.stdout
