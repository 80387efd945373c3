"""The functions on a JAX that has dropped or changed what it does not promise to keep."""

import importlib
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import twogate as tg
import twogate.jax
from twogate.jax import callbacks, primitives, routing

LAYER = tg.GRU(2, 3)
X = np.random.default_rng(0).normal(size=(4, 5, 2)).astype("f4")
UNPROMISED = [
    *("ShapedArray", "Primitive", "def_abstract_eval", "def_impl", "multiple_results"),
    *("register_lowering", "lower_fun", "primitive_jvps", "primitive_transposes", "Zero"),
    *("primitive_batchers", "is_undefined_primal", "aval", "avals_out", "module_context"),
    *("platforms", "lowering_parameters", "for_export", "get_abstract_mesh", "buffer_callback"),
]


def outcome():
    def loss(weights, x):
        y, _ = twogate.jax.gru(weights, x)
        return (y**2).sum(), y

    twogate.jax.functions._run_stack.clear_cache()
    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(LAYER.state_dict(), X)


@pytest.fixture(scope="module")
def expected():
    assert routing.has_kernels()
    gradients, y = outcome()
    np.testing.assert_allclose(y, LAYER(X)[0], atol=1e-6)
    return gradients, y


@pytest.fixture
def rewrite(monkeypatch):
    """JAX needs its own names, so it is our uses of them that are rewritten."""

    def load(old, new):
        sources = {m: Path(m.__file__).read_text("utf-8") for m in (callbacks, primitives)}
        assert any(old in source for source in sources.values())
        monkeypatch.delattr(routing, "primitives")
        for module, source in sources.items():
            copy = importlib.util.module_from_spec(module.__spec__)
            monkeypatch.setitem(sys.modules, module.__name__, copy)
            monkeypatch.setattr(twogate.jax, module.__name__.rpartition(".")[2], copy)
            try:
                exec(source.replace(old, new), vars(copy))
            except (ImportError, AttributeError):  # as routing.py does
                return
        monkeypatch.setattr(routing, "primitives", copy, raising=False)

    routing._kernels_work.cache_clear()
    yield load
    routing._kernels_work.cache_clear()
    twogate.jax.functions._run_stack.clear_cache()


@pytest.mark.parametrize("name", UNPROMISED)
def test_a_missing_name_is_noticed(name, rewrite, caplog):
    rewrite(name, f"{name}_gone")
    assert not routing.has_kernels()
    assert "come from lax.scan" in caplog.text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import buffer_callback", "import gone"),
        # A callback gets other arguments, or its results are lost.
        pytest.param("_context: object, results: Any", "results: Any", marks=pytest.mark.slow),
        ("host.backward(", "(lambda *given: given[-1][0].fill(0))("),
    ],
)
def test_outputs_and_gradients_stay_the_same(old, new, expected, rewrite):
    rewrite(old, new)
    found = outcome()
    assert not routing.has_kernels()
    for ours, right in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-5)


def test_no_other_file_uses_what_jax_does_not_promise():
    marks = ("jax.core", "jax.extend", "jax.experimental", "jax.interpreters", "jax._src")
    files = Path(tg.__file__).parent.rglob("*.py")
    users = {path.name for path in files if any(mark in path.read_text("utf-8") for mark in marks)}
    assert users == {"callbacks.py", "primitives.py"}
