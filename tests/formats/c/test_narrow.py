"""int8, bfloat16 and float16 models as C."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.building import COMPILERS, STRICT, Built, run
from tests.formats.c.networks import STREAMS, WINDOWS, inputs_for, normal, outputs_so_far
from tests.formats.c.test_cortex_m4 import run_on_cortex_m4
from tests.formats.c.test_ports import MAIN
from twogate.api.device import export_c
from twogate.core.narrow import PRECISIONS
from twogate.core.precision import narrowed
from twogate.core.stages import Dense
from twogate.errors import ConversionError, InputError
from twogate.formats.c import narrow

EVERY_WIDTH = [*COMPILERS.values(), ("gcc", "-O2", "-march=native"), ("gcc", "-O2", "-ffast-math")]


def product(x, weight, precision):
    """The arithmetic that the manual states, in float64."""
    if precision == "int8":
        steps = (np.abs(a).max(axis=1, keepdims=True).astype(float) / 127 for a in (x, weight))
        x, weight = (np.rint(a / step) * step for a, step in zip((x, weight), steps, strict=True))
    elif precision == "bfloat16":
        x, weight = (a.astype(ml_dtypes.bfloat16) for a in (x, weight))
    else:
        weight = weight.astype(np.float16)
    return x.astype(float) @ weight.astype(float).T


def dense_case(precision, outputs, inputs):
    """With the extreme sums, and weights that are subnormal in float16."""
    weight, x = normal(outputs, inputs) / inputs**0.5, normal(30, inputs)
    weight[0], x[0], x[1] = -1 / inputs, 1, -1
    weight[-1] *= 1e-4
    return narrowed(tg.Chain([Dense(weight)]), precision), x, product(x, weight, precision)


def assert_same_product(y, expected):
    assert_allclose(*(a / np.abs(expected).max(axis=0) for a in (y, expected)), rtol=0, atol=2e-6)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("outputs", "inputs"), [(2, 37), (7, 3), (64, 8), (150, 67)])
def test_a_product_has_the_stated_arithmetic(precision, outputs, inputs, tmp_path):
    chain, x, expected = dense_case(precision, outputs, inputs)
    for compiler in EVERY_WIDTH if outputs > 100 else EVERY_WIDTH[3:4]:
        assert_same_product(Built(chain, tmp_path, compiler).process(x), expected)


def on_aarch64(folder, *flags):
    (folder / "main.c").write_text(
        MAIN.replace("x[NET_X_", "x[NET_INPUT_").replace("y[NET_X_", "y[NET_OUTPUT_")
    )
    run("aarch64-linux-gnu-gcc", "-std=c99", *STRICT, "-O2", *flags, "-S", "net.c", cwd=folder)
    run("aarch64-linux-gnu-gcc", *flags, "-static", "main.c", "net.s", "-o", "main", cwd=folder)
    run("qemu-aarch64", "main", cwd=folder)


def with_the_dot_product(folder):
    on_aarch64(folder, "-march=armv8.2-a+dotprod")
    assert "sdot" in (folder / "net.s").read_text()


def on_cortex_m4(folder):
    run_on_cortex_m4(folder, "-O2", "-DINPUT_TYPE=float")


@pytest.mark.parametrize(
    ("port", "precision"),
    [(with_the_dot_product, "int8")]
    + [(port, precision) for port in (on_aarch64, on_cortex_m4) for precision in PRECISIONS],
)
def test_it_is_the_same_on_arm(port, precision, tmp_path):
    chain, x, expected = dense_case(precision, 75, 30)
    export_c(chain, tmp_path / "net.c", check=False)
    x.tofile(tmp_path / "x.bin")
    port(tmp_path)
    assert_same_product(np.fromfile(tmp_path / "y.bin", "<f4").reshape(expected.shape), expected)


@pytest.mark.parametrize("flags", [["-mavx512vnni", "-mavx512vl"], ["-mavxvnni"]])
def test_vnni_is_used_where_the_compiler_has_it(flags, tmp_path):
    if "x86_64" not in run("gcc", "-dumpmachine"):
        pytest.skip("this is not an x86 processor")
    export_c(dense_case("int8", 16, 16)[0], tmp_path / "net.c", check=False)
    assert "vpdpbusd" in run("gcc", *STRICT, "-O2", *flags, "-S", "-o", "-", "net.c", cwd=tmp_path)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", [(3, 9), (20, 20)])
def test_nan_propagates_and_silence_is_zero(precision, shape, tmp_path):
    chain, x, _ = dense_case(precision, *shape)
    x[0, 2], x[1, -1], x[2] = np.nan, np.inf, 0
    y = Built(chain, tmp_path).process(x[:3])
    assert np.isnan(y[0]).all()
    assert not np.isfinite(y[1]).any()
    assert_array_equal(y[2], 0)


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, PRECISIONS[at % 3]) for at, name in enumerate(STREAMS | WINDOWS)],
)
def test_chains_follow_the_engine(name, precision, tmp_path):
    chain = narrowed((STREAMS | WINDOWS)[name], precision)
    x = inputs_for(chain, 40, chain.window) if chain.window else inputs_for(chain, 40)
    built = Built(chain, tmp_path)
    y = built.predict(x) if chain.window else built.process(x)
    expected = (chain(x) if chain.window else outputs_so_far(chain, x)).reshape(y.shape)
    errors = np.abs(y - expected).max(axis=1) / max(1, np.abs(expected).max())
    # The first steps agree to the last bits. Later, one of those may tip a rounding.
    assert errors.min() < 2e-6
    assert errors.max() < (1e-5 if precision == "float16" else 1e-2)


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.3), ("float16", 0.52)])
def test_the_export_is_checked_and_small(precision, share, tmp_path):
    chain = tg.Chain([tg.GRU(40, 64, seed=0), Dense(normal(10, 64))])
    report = export_c(narrowed(chain, precision), tmp_path / "net.c")
    assert report.check.steps == 10_000
    assert "NOT" not in "\n".join(report.lines())
    assert report.flash_bytes < share * export_c(chain, tmp_path / "a.c", check=False).flash_bytes
    assert report.multiply_adds == 3 * 64 * 104 + 640
    assert precision in (tmp_path / "net.h").read_text()


def test_the_check_refuses_a_wrong_int8_product(tmp_path, monkeypatch):
    right = narrow._whole_product
    monkeypatch.setattr(narrow, "_whole_product", lambda x, w: right(x, w - w // 16))
    with pytest.raises(ConversionError, match="differs from the engine"):
        export_c(narrowed(tg.Chain([tg.GRU(8, 16, seed=0)]), "int8"), tmp_path / "net.c")


def test_weights_are_not_rounded_twice(tmp_path):
    with pytest.raises(InputError, match="float16 already"):
        export_c(dense_case("float16", 4, 4)[0], tmp_path / "net.c", int8=True)
