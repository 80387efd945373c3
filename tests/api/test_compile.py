"""`tg.compile`: the result calls and streams as its model does, and is cached safely."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.core.interrupting import interrupted
from tests.formats.c.building import run
from tests.formats.c.networks import FIXED_LENGTHS, STREAMS, WINDOWS, inputs_for, normal
from tests.graph.networks import denoiser, detector, written
from twogate.errors import ConversionError, InputError
from twogate.formats.c.cache import ON_WINDOWS
from twogate.formats.c.library import Instance
from twogate.formats.c.source import Source


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    run("cc", "--version")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "twogate"


@pytest.fixture
def builds(monkeypatch):
    """The commands that have built a library."""
    seen, real = [], subprocess.run

    def spy(command, **options):
        seen.extend([command] * ("library.c" in command))
        return real(command, **options)

    monkeypatch.setattr(subprocess, "run", spy)
    return seen


def assert_same(actual, expected):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = tuple(actual.values()), tuple(expected.values())
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["lstm", "last_step_skip", "pools", "masked_tokens", "masking"])
def test_a_chain_calls_and_streams_alike(name):
    chain = STREAMS[name]
    fast, x = tg.compile(chain), inputs_for(chain, 3, 30)
    assert isinstance(fast, tg.Chain)
    for arguments in ([x], [x[0]], [x[:1]], [x, [30, 4, 0]], [x[0, :0]]):
        assert_same(fast(*arguments), chain(*arguments))
    ours, theirs = fast.stream(), chain.stream()
    for action in (
        lambda stream: stream.step(x[0, 0]),
        lambda stream: stream.step(x[0, 1].tolist()),
        lambda stream: stream.process(x[1]),
        lambda stream: stream.process(x[2, :4], [False, True, False, False]),
        lambda stream: copy.copy(stream).process(x[0]),
        lambda stream: pickle.loads(pickle.dumps(stream)).process(x[0]),
        lambda stream: stream.step(x[0, 2]),
    ):
        assert_same(action(ours), action(theirs))
        assert_same(ours.state, theirs.state)
    ours.reset()
    assert_same(ours.step(x[0, 0]), chain.stream().step(x[0, 0]))
    ours.state = theirs.state
    assert_same(ours.process(x[0]), theirs.process(x[0]))
    assert_same(fast.stream(3).process(x), chain.stream(3).process(x))
    with pytest.raises(InputError, match="shape"):
        ours.step(x[0])


@pytest.mark.parametrize("layer", [tg.GRU(3, 5), tg.LSTM(3, 9, num_layers=2, proj_size=2)])
def test_a_layer_calls_and_streams_alike(layer, tmp_path):
    fast, x = tg.compile(layer), normal(2, 20, 3)
    state = layer(x[1])[1]
    for arguments in ([x], [x[0]], [x[0], state], [x, None, [20, 3]]):
        assert_same(fast(*arguments), layer(*arguments))
    ours = fast.stream()
    ours.state = state
    assert_same((np.stack([ours.step(step) for step in x[0]]), ours.state), layer(x[0], state))
    tg.save(fast, tmp_path / "layer.safetensors")
    assert_array_equal(tg.load(tmp_path / "layer.safetensors")(x)[0], layer(x)[0])


def test_windows_and_fixed_lengths(caplog):
    chain, x = WINDOWS["forecaster"], normal(4, 12, 3)
    assert_same(tg.compile(chain)(x), chain(x))
    assert_same(tg.compile(chain).stream().process(x[0]), chain.stream().process(x[0]))
    chain = FIXED_LENGTHS["bidirectional"]
    with pytest.raises(ConversionError, match="shapes="):
        tg.compile(chain)
    fast = tg.compile(chain, shapes={"x": (1, 12, 3)})
    assert_same((fast(x), fast(x[0])), (chain(x), chain(x[0])))
    assert "uncompiled" not in caplog.text
    assert_same(fast(x[:, :5]), chain(x[:, :5]))
    assert "built for 12 steps, so a call with 5 runs uncompiled" in caplog.text


def test_an_unknown_token_is_refused_as_by_the_engine():
    stream = tg.compile(STREAMS["tokens"]).stream()
    for token in (11, -1, 0.5, 2**32 + 1):
        with pytest.raises(InputError, match="from 0 to 10"):
            stream.process([3, token])
    assert not any(array.any() for array in stream.state.values())


def test_a_graph_calls_and_streams_alike(tmp_path, caplog):
    graph = tg.load(denoiser(tmp_path / "net.onnx"), shapes={"x": (2, 5, 3)})
    fast, x = tg.compile(graph), normal(9, 2, 5, 3)
    assert (fast.inputs, fast.outputs, fast.states) == (graph.inputs, graph.outputs, graph.states)
    arguments = [normal(*shape) for shape in graph.inputs.values()]
    assert_same(fast(*arguments), graph(*arguments))
    ours, theirs = fast.stream(), graph.stream()
    for action in (
        lambda stream: stream.step(x[0]),
        lambda stream: stream.step(np.asfortranarray(x[1])),
        lambda stream: stream.step(x[2].astype(float)),
        lambda stream: stream.process(x),
        lambda stream: copy.deepcopy(stream).process(x),
        lambda stream: pickle.loads(pickle.dumps(stream)).process(x),
    ):
        assert_same(action(ours), action(theirs))
        assert_same(ours.state, theirs.state)
    ours.reset()
    ours.state = theirs.state
    assert_same(ours.step(x[0]), theirs.step(x[0]))
    with pytest.raises(InputError, match="shape"):
        ours.step(x[0, :1])
    assert "uncompiled" not in caplog.text
    assert_same(fast(x[0, :1], *arguments[1:]), graph(x[0, :1], *arguments[1:]))
    assert "runs uncompiled" in caplog.text


def test_what_a_graph_leaves_open_is_asked_for(tmp_path):
    path = detector(tmp_path / "net.onnx")
    with pytest.raises(ConversionError, match="constants="):
        tg.compile(tg.load(path))
    graph = tg.load(path, constants={"rate": 16000})
    fast = tg.compile(graph, shapes={"audio": (1, 1, 40)})
    assert_same(fast(normal(1, 1, 40), normal(1, 2)), graph(normal(1, 1, 40), normal(1, 2)))


def test_a_long_chunk_runs_in_parts_and_ctrl_c_undoes_them(monkeypatch):
    monkeypatch.setattr("twogate.formats.c.library._MOST_AT_ONCE", 100_000)
    layer, x = tg.GRU(1, 128), normal(300_000, 1)
    stream, expected = tg.compile(layer).stream(), layer(x[:20])[0]
    assert_same(stream.process(x[:9]), expected[:9])
    with interrupted():
        stream.process(x)
    assert_same(stream.process(x[9:20]), expected[9:])


def test_calls_and_builds_may_overlap(cache):
    chain, xs = STREAMS["gru_wide"], normal(8, 2000, 9)
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(tg.compile, [chain] * 4))
        assert_same(np.stack(list(pool.map(models[0], xs))), chain(xs))
    assert_same(models[3](xs[0]), chain(xs[0]))
    assert len(list(cache.iterdir())) == 1


def test_the_cache_is_keyed_by_content_and_compiler(cache, builds, monkeypatch):
    for seed in (0, 0, 1, 0):
        assert_same(
            tg.compile(tg.GRU(1, 4, seed=seed))(normal(5, 1)), tg.GRU(1, 4, seed=seed)(normal(5, 1))
        )
    assert len(builds) == 2
    monkeypatch.setenv("CC", "cc -DTWOGATE_LANES=1")
    tg.compile(tg.GRU(1, 4))
    assert len(builds) == 3
    assert ON_WINDOWS or cache.stat().st_mode & 0o777 == 0o700


def test_a_damaged_or_shared_cache_is_not_used(cache, builds, caplog):
    tg.compile(tg.GRU(1, 4))
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:3000])
    assert_same(tg.compile(tg.GRU(1, 4))(normal(5, 1)), tg.GRU(1, 4)(normal(5, 1)))
    assert len(builds) == 2
    if not ON_WINDOWS:
        cache.chmod(0o777)
        tg.compile(tg.GRU(1, 4))
        assert len(builds) == 3
        assert "other users can write" in caplog.text


def test_a_build_that_fails_its_check_is_neither_returned_nor_kept(cache, monkeypatch):
    render = Source.render
    monkeypatch.setattr(
        Source, "render", lambda *a, **k: render(*a, **k).replace("0.13415855f", "0.135f")
    )
    with pytest.raises(ConversionError, match="differs from the engine"):
        tg.compile(tg.GRU(1, 4))
    assert not list(cache.iterdir())


def test_refusals_say_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="layer, chain or graph, got str"):
        tg.compile("model.onnx")
    with pytest.raises(ConversionError, match="float64"):
        tg.compile(tg.GRU(1, 4, dtype=np.float64))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(ConversionError, match=r"needs a C compiler.*apt install"):
        tg.compile(tg.GRU(1, 4))


def test_whole_numbers_step_and_call_without_the_slow_path(tmp_path, monkeypatch):
    text = """(int64[1] token, bool[1] on, float[1, 90] h) => (int64[1] best, float[1, 90] hn) {
        row = Gather (E, token) sum = Add (row, h) hn = Where (on, sum, h)
        best = ArgMax <axis = 1, keepdims = 0> (hn) }"""
    graph = tg.load(written(text, tmp_path / "m.onnx", E=(50, 90)), states={"h": "hn"})
    fast, h = tg.compile(graph), normal(1, 90)
    ours, theirs = fast.stream(), graph.stream()
    with pytest.raises(InputError, match="from -50 to 49, got 4294967297"):
        ours.step(np.array([2**32 + 1]), np.array([True]))
    monkeypatch.delattr(Instance, "run")
    for token, on in [(3, True), (-1, False), (49, True)]:
        inputs = np.array([token]), np.array([on])
        assert_same(ours.step(*inputs), theirs.step(*inputs))
        assert_same(fast(*inputs, h), graph(*inputs, h))
