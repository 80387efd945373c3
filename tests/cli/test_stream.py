"""`twogate stream`, and the function behind it."""

import io
import itertools
import json
import select
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.formats.c.networks import STREAMS, WINDOWS, normal
from twogate.api.streaming import stream_lines
from twogate.core.stages import Dense
from twogate.core.time_stages import Flatten
from twogate.data.tables.rows import LONGEST_LINE

LAYER = tg.GRU(2, 3)
ROWS = np.array([[1.5, -2], [0.25, 30], [-1e-3, 4]])


@pytest.fixture
def stream(cli, tmp_path, monkeypatch):
    def run(text, *options, model=LAYER):
        tg.save(model, tmp_path / "model.safetensors")
        content = text if isinstance(text, bytes) else text.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return cli("stream", tmp_path / "model.safetensors", *options)

    return run


def outputs(result):
    return np.loadtxt(io.StringIO(result.stdout), delimiter=",", ndmin=2)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,30\n-0.001,4\n",
        "\ufeff1.5,-2\r\n\r\n0.25,30\r\n,\r\n-0.001,4",
        "left,right\n1.5, -2,\n.25, +30,\n-1E-3, 4.,\n",
        " 1.5   -2\n0.25 3e1 \n\u22120.001 4\n",
        "1,5;-2\n0,25;30\n-0,001;4\n",
        "a\tb\n1.5\t-2\n0,25\t30\n-0.001\t4\n",
        '"1.5","-2"\n"0.25","30"\n"-0.001","4"\n',
        "[1.5, -2]\n[0.25, 30]\n[-0.001, 4]\n",
    ],
)
def test_rows_as_people_write_them(text, stream):
    result = stream(text)
    assert result.returncode == 0, result.stderr
    assert_allclose(outputs(result), LAYER(ROWS)[0], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1", "expected 2 numbers, got 1"),
        (b"1,5,2,5", "decimal comma"),
        (b"1,x", "column 2, got 'x'"),
        (b"a,b", "column 1, got 'a'"),
        (b",1", "column 1, got ''"),
        (b"nan,1", "finite"),
        (b"1_0,1", "finite"),
        (b"1e39,1", "too large"),
        (b"1,200\t1", "thousands"),
        (b'"1,2', "cannot cut"),
        (b"\xff,1", "column 1"),
        (b"1\0,\x002", "UTF-16"),
        pytest.param(b"1" * (2 * LONGEST_LINE + 5), "has more", id="long"),
    ],
)
def test_a_bad_line_is_reported_and_leaves_the_state(line, message, stream):
    result = stream(b"1.5,-2\n\n" + line + b"\n0.25,30\n-0.001,4\n")
    assert result.returncode == 1
    assert result.stderr.startswith("line 3: ")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert_allclose(outputs(result), LAYER(ROWS)[0], rtol=0, atol=1e-6)


def test_a_row_that_overflows_the_model_is_undone(stream):
    layer = tg.RNN.from_state_dict(
        {"weight_ih_l0": np.float32([[4]]), "weight_hh_l0": np.float32([[1]])}, activation="linear"
    )
    result = stream("1\n3e38\n2\n", model=layer)
    assert "line 2: the model's output is not finite" in result.stderr
    assert result.stdout == "4.0\n12.0\n"


def test_a_window_gets_past_a_row_that_overflows_it_later(stream):
    chain = tg.Chain([Flatten(2, 1), Dense(np.float32([[2, -1.5]]))])
    result = stream("1\n2e38\n1\n1\n", model=chain)
    assert result.stderr.count("not finite") == 1
    assert outputs(result)[-1] == 0.5


def test_a_row_that_overflows_is_kept_out_of_a_window_that_is_filling(stream):
    chain = tg.Chain([Flatten(2, 1), Dense(np.float32([[2, 2]]))])
    result = stream("3e38\n1\n2\n", model=chain)
    assert "line 1: the model's output is not finite" in result.stderr
    assert result.stdout == "nan\n6.0\n"


def test_a_result_for_all_rows_is_explained(stream):
    assert "all rows so far" in stream("1,2\n", model=STREAMS["last_step_skip"]).stderr


def test_one_layer_of_a_model(stream, tmp_path):
    chain = tg.Chain([LAYER, tg.RNN(3, 1)])
    tg.save(chain, tmp_path / "both.safetensors")
    name = next(iter(tg.read_layers(tmp_path / "both.safetensors")))
    result = stream("1.5,-2\n", "--layer", name, model=chain)
    assert_allclose(outputs(result), LAYER(ROWS[:1])[0], rtol=0, atol=1e-6)


def test_tokens(stream):
    result = stream("3\n11\n2.5\n10\n", model=STREAMS["tokens"])
    assert [line[:6] for line in result.stderr.splitlines()] == ["line 2", "line 3"]
    assert_allclose(outputs(result), STREAMS["tokens"]([3, 10]), rtol=0, atol=1e-6)


def test_json_lines_of_a_window(stream):
    chain, x = WINDOWS["recurrent_prefix"], normal(5, 2)
    result = stream("".join(f"{a},{b}\n" for a, b in x), "--json", model=chain)
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert answers[:4] == [{"line": line, "output": None} for line in (1, 2, 3, 4)]
    assert_allclose(answers[4]["output"], chain(x), rtol=0, atol=1e-6)


def test_a_bidirectional_layer_is_refused(stream):
    result = stream("1,2\n", model=tg.GRU(2, 3, bidirectional=True))
    assert (result.returncode, result.stdout) == (1, "")
    assert "bidirectional layer cannot be streamed" in result.stderr


def test_each_row_is_answered_before_the_next_is_sent(tmp_path):
    tg.save(LAYER, tmp_path / "model.safetensors")
    command = [sys.executable, "-m", "twogate", "stream", tmp_path / "model.safetensors"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        for row, expected in zip(ROWS, LAYER(ROWS)[0], strict=True):
            print(*row, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 60)[0]
            assert_allclose(
                [*map(float, process.stdout.readline().split(","))], expected, atol=1e-6
            )
        process.stdout.close()  # as `head` does
        print("1 2", file=process.stdin, flush=True)
        assert process.stderr.read() == ""


def test_memory_does_not_grow():
    answers = stream_lines(STREAMS["pools"], itertools.cycle(["1,2,3", "bad"]))
    tracemalloc.start()
    try:
        used = []
        for _ in range(2):
            assert sum(a.error is None for a in itertools.islice(answers, 2000)) == 1000
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[1] - used[0] < 8000
