"""The functions against the NumPy layers, and against a scan that is written out here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import twogate as tg
import twogate.jax
from twogate.errors import InputError
from twogate.jax import routing, scan


@pytest.fixture(autouse=True)
def quick_compilation():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def float64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def native_only(monkeypatch):
    jax.clear_caches()
    monkeypatch.delattr(scan, "_run_direction")


def agree(found, expected, tolerance=1e-10):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def generated(seed):
    """A NumPy layer, its options, and the arguments of a call."""
    rng = np.random.default_rng(seed)
    kind, options, shape = ("gru", "lstm", "gru", "rnn")[seed % 4], {}, {}

    def chance(p=0.5):
        return bool(rng.random() < p)

    options["activation"] = str(rng.choice(["tanh", "tanh", "relu", "linear"]))
    if kind != "rnn":
        options["gate_activation"] = "hard_sigmoid" if chance(0.3) else "sigmoid"
        options["layer_norm"] = seed % 4 < 2 and chance()
    if seed % 4 == 2:
        options["reset_after"] = False
    if kind == "lstm" and chance():
        shape["proj_size"] = 3
    shape |= {"num_layers": 1 + chance(0.3), "bidirectional": chance(), "bias": chance(0.8)}
    options["reverse"] = not shape["bidirectional"] and chance()
    batch, time, inputs, hidden = map(int, rng.integers([1, 1, 1, 5], [6, 8, 6, 20]))
    layer = getattr(tg, kind.upper())(inputs, hidden, seed=seed, dtype="f8", **shape, **options)
    lead = (batch,) if chance(0.8) else ()
    x = rng.normal(size=(*lead, time, inputs))
    h0 = jax.tree.map(lambda part: rng.normal(size=part.shape), layer(x)[1])
    steps = {
        "lengths": rng.integers(0, time + 1, lead),
        "mask": rng.random((*lead, time)) < 0.7,
        "starts": rng.random((*lead, time)) < 0.3,
    }
    return layer, options, x, h0, {name: value for name, value in steps.items() if chance()}


def arrays_of(layer):
    return {name: w for name, w in layer.state_dict().items() if name != "cell_description"}


def normal_like(tree, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: rng.normal(size=a.shape).astype(a.dtype), tree)


def dot(first, second):
    return sum(map(np.vdot, *map(jax.tree.leaves, (first, second))))


@pytest.mark.parametrize(
    "seed", [2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 23))]
)
def test_generated_layers_agree_in_both_modes(seed, float64):
    layer, options, x, h0, steps = generated(seed)
    function = getattr(twogate.jax, type(layer).__name__.lower())
    inputs, expected = (arrays_of(layer), x, h0), layer(x, h0, **steps)
    tangents, upstream = normal_like(inputs), normal_like(expected, 1)

    @jax.jit
    def both_modes(inputs, steps):
        def run(*inputs):
            return function(*inputs, **steps, **options)

        results, pull_back = jax.vjp(run, *inputs)
        return results, pull_back(upstream), jax.jvp(run, inputs, tangents)[1]

    def moved(step):
        weights, x, h0 = jax.tree.map(lambda a, t: a + step * t, inputs, tangents)
        return type(layer).from_state_dict(weights, **options)(x, h0, **steps)

    results, gradients, forward = both_modes(inputs, steps)
    agree(results, expected)
    differences = jax.tree.map(lambda a, b: (a - b) / 2e-7, moved(1e-7), moved(-1e-7))
    agree(forward, differences, 1e-5)
    assert dot(gradients, tangents) == pytest.approx(dot(forward, upstream), rel=1e-9)


def plain_gru(weights, x, mask):
    """One sequence."""

    def step(h, given):
        xr, xz, xn = jnp.split(weights["weight_ih_l0"] @ given[0] + weights["bias_ih_l0"], 3)
        hr, hz, hn = jnp.split(weights["weight_hh_l0"] @ h + weights["bias_hh_l0"], 3)
        z, n = jax.nn.sigmoid(xz + hz), jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        h = jnp.where(given[1], z * h + (1 - z) * n, h)
        return h, h * given[1]

    h, y = jax.lax.scan(step, jnp.zeros(3, x.dtype), (x, mask))
    return y, h[None]


def our_gru(weights, x, mask):
    return twogate.jax.gru(weights, x, mask=mask)


WEIGHTS = arrays_of(tg.GRU(2, 3, seed=0, dtype="f8"))
SEVERAL = jax.tree.map(lambda w: np.stack([w, -w, 2 * w, w / 2], -1), WEIGHTS)
X = np.random.default_rng(0).normal(size=(4, 5, 2))
MASK = np.random.default_rng(1).random((4, 5)) < 0.7


def loss(function):
    return lambda *given: sum(jnp.sin(a).sum() for a in jax.tree.leaves(function(*given)))


def rows(f):
    return jax.vmap(f, (None, 0, 0))


def scanned(f):
    return lambda w, x, mask: jax.lax.map(lambda row: f(w, *row), (x, mask))


ONE, BATCH, ENSEMBLE = (WEIGHTS, X[0], MASK[0]), (WEIGHTS, X, MASK), (SEVERAL, X, MASK)
ON_KERNELS = {
    "grad of vmap": (lambda f: jax.grad(loss(rows(f)), (0, 1)), BATCH),
    "vmap of grad": (lambda f: rows(jax.grad(loss(f), (0, 1))), BATCH),
    "ensemble": (lambda f: jax.grad(loss(jax.vmap(rows(f), (-1, None, None))), (0, 1)), ENSEMBLE),
    "remat in scan": (lambda f: jax.grad(loss(scanned(jax.checkpoint(f)))), BATCH),
}
OTHERS = {
    "hessian": (lambda f: jax.hessian(loss(f), 1), ONE),
    "jacrev": (lambda f: jax.jacrev(f, (0, 1)), ONE),
    "jacfwd": (lambda f: jax.jacfwd(f, (0, 1)), ONE),
    "vmap of masks": (lambda f: jax.vmap(f, (None, None, 0)), (WEIGHTS, X[0], MASK)),
    "nested vmap": (lambda f: rows(rows(f)), (WEIGHTS, np.stack([X, -X]), np.stack([MASK, ~MASK]))),
    "rows of ensembles": (lambda f: rows(jax.vmap(jax.grad(loss(f)), (-1, None, None))), ENSEMBLE),
    "grad of grad": (lambda f: jax.grad(loss(jax.grad(loss(rows(f)), 1))), BATCH),
    "grad of jacfwd": (lambda f: jax.grad(loss(jax.jacfwd(f, 1))), ONE),
    "meta-learning": (lambda f: jax.grad(loss(rows(jax.grad(loss(f))))), BATCH),
    "transposed twice": (
        lambda f: (
            lambda w, x, m: jax.linear_transpose(
                jax.vjp(lambda x: f(w, x, m)[0], x)[1], jnp.zeros((5, 3))
            )((x,))
        ),
        ONE,
    ),
}
QUICK = ("grad of vmap", "vmap of grad")


@pytest.mark.parametrize(
    "name",
    [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in ON_KERNELS | OTHERS],
)
def test_transforms(name, float64, request):
    transform, given = (ON_KERNELS | OTHERS)[name]
    if name in ON_KERNELS:
        request.getfixturevalue("native_only")
    agree(jax.jit(transform(our_gru))(*given), jax.jit(transform(plain_gru))(*given))


def test_eager_calls_take_float32_and_a_state_dict(native_only):
    layer = tg.GRU(2, 3, reset_after=False, seed=0)
    y, h = twogate.jax.gru(layer.state_dict(), X.tolist(), lengths=[5, 0, 2, 3])
    assert y.dtype == h.dtype == jnp.float32
    agree((y, h), layer(X, lengths=[5, 0, 2, 3]), 1e-6)
    with jax.disable_jit():
        agree(twogate.jax.gru(layer.state_dict(), X), layer(X), 1e-6)


def test_half_precision_is_rounded_once():
    weights, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (WEIGHTS, X))
    y, _ = twogate.jax.gru(weights, x)
    wide = tg.GRU.from_state_dict({name: w.astype("f4") for name, w in weights.items()})
    assert y.dtype == jnp.bfloat16
    np.testing.assert_array_equal(y, wide(x.astype("f4"))[0].astype(jnp.bfloat16))


@pytest.mark.slow
def test_without_callbacks_it_scans_and_ignores_padding(monkeypatch):
    monkeypatch.setattr(routing, "_kernels_work", lambda: False)
    jax.clear_caches()
    gradient = jax.jit(jax.value_and_grad(loss(our_gru)))
    found = gradient(WEIGHTS, np.where(MASK[..., None], X, np.nan), MASK)
    monkeypatch.undo()
    jax.clear_caches()
    agree(found, gradient(WEIGHTS, X, MASK), 1e-5)


@pytest.mark.slow
def test_an_exported_program_needs_no_callback():
    shape = jax.export.symbolic_shape("batch, time, 2")
    run = jax.jit(lambda x: twogate.jax.gru(WEIGHTS, x))
    exported = jax.export.export(run)(jax.ShapeDtypeStruct(shape, "f4"))
    agree(exported.call(X.astype("f4")), tg.GRU.from_state_dict(WEIGHTS)(X), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(0, 5, 2), (4, 0, 2)])
def test_empty_sequences(shape):
    h0 = np.ones((1, shape[0], 3), "f4")
    y, h = twogate.jax.gru(WEIGHTS, np.zeros(shape), h0, starts=np.zeros(shape[:2], bool))
    agree((y, h), (np.zeros((*shape[:2], 3)), h0))


@pytest.mark.slow
def test_several_devices(python):
    script = """
import jax, numpy as np, twogate as tg, twogate.jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
weights, x = tg.GRU(2, 3, seed=0).state_dict(), np.random.default_rng(0).random((4, 5, 2), "f4")
run = lambda w, x: twogate.jax.gru(w, x, starts=x[..., 0] > 0.7)[0]
gradient = lambda f: jax.jit(jax.grad(lambda w, x: f(w, x).sum()))
expected = gradient(run)(weights, x)
mesh = jax.make_mesh((2,), ("rows",), (AxisType.Auto,))
found = [gradient(run)(weights, jax.device_put(x, NamedSharding(mesh, P("rows"))))]
mapped = jax.shard_map(run, mesh=mesh, in_specs=(P(), P("rows")), out_specs=P("rows"))
found.append(gradient(mapped)(weights, x))
each = jax.pmap(gradient(run), in_axes=(None, 0))(weights, x.reshape(2, 2, 5, 2))
found.append(jax.tree.map(lambda g: np.asarray(g).sum(0), each))
with jax.set_mesh(jax.make_mesh((2,), ("rows",), (AxisType.Explicit,))):
    found.append(gradient(run)(weights, jax.device_put(x, P("rows"))))
for gradients in found:
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, expected[name], atol=1e-5)
"""
    python(script, JAX_NUM_CPU_DEVICES="2")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "del weights"])
def test_the_process_ends_with_a_call_under_way(ending, python):
    python(f"""
import jax, numpy as np, twogate as tg, twogate.jax
weights, x = tg.GRU(64, 256).state_dict(), np.ones((32, 300, 64), "f4")
step = jax.jit(jax.grad(lambda w: twogate.jax.gru(w, x)[1].sum()))
for _ in range(3):
    weights = step(weights)
{ending}
""")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [1]}, "must be a mapping"),
        ({"weights": tg.LSTM(2, 3).state_dict()}, "Check the kind of cell"),
        ({"weights": tg.GRU(2, 3, reverse=True).state_dict(), "reverse": False}, "were saved for"),
        ({"x": X[0, 0]}, "x must have shape"),
        ({"x": X[..., :1]}, "the 2 features"),
        ({"h0": np.zeros((4, 3))}, r"h0 must have shape \(1, 4, 3\)"),
        ({"lengths": [1, 2, 3, 6]}, "from 0 to 5"),
        ({"mask": MASK.T}, r"mask must have shape \(4, 5\)"),
        ({"dropout": 0.5}, "The options of a cell are"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        twogate.jax.gru(**{"weights": WEIGHTS, "x": X} | changes)


def test_traced_mistakes_are_named():
    with pytest.raises(InputError, match="a traced function cannot read"):
        jax.jit(twogate.jax.gru)(tg.GRU(2, 3, reset_after=False).state_dict(), X)
    with pytest.raises(InputError, match=r"lengths must have shape \(4,\)"):
        jax.jit(twogate.jax.gru)(WEIGHTS, X, lengths=np.arange(5))
