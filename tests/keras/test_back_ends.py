"""Keras has one back end in a process, so test_layers.py runs anew for each of the others."""

from pathlib import Path

import pytest

from benchmarks.speed.frameworks import TENSORFLOW

SCRIPT = """
import sys
sys.path += {path!r}
import pytest
sys.exit(pytest.main([{file!r}, "-q", "--tb=short", "-p", "no:cacheprovider", *{options!r}]))
"""


def run(python, backend, path, *options):
    file = str(Path(__file__).with_name("test_layers.py"))
    script = SCRIPT.format(path=path, file=file, options=options)
    python(
        f"import sys; sys.stdout = sys.stderr\n{script}",
        KERAS_BACKEND=backend,
        JAX_DISABLE_MOST_OPTIMIZATIONS="1",
    )


def test_jax(python):
    run(python, "jax", [], "-k", "holes and not second or across_batches")


@pytest.mark.slow
@pytest.mark.parametrize("part", ["generated", "not generated"])
@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_everything(backend, part, python):
    if backend == "tensorflow" and not TENSORFLOW.is_dir():
        pytest.skip(f"TensorFlow is not in {TENSORFLOW}, where make test-slow puts it")
    run(python, backend, [str(TENSORFLOW)], "-m", "", "-k", part)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "backend"), [("jax", ""), ("flax.linen", ""), ("keras", "jax"), ("keras", "torch")]
)
def test_imports_only_its_framework(package, backend, python):
    script = f"""
import sys, {package}
before = set(sys.modules)
import twogate.{package}
added = {{name.partition(".")[0] for name in set(sys.modules) - before}}
print(*added & {{"h5py", "onnx", "pandas", "safetensors", "torch"}} - {{{backend!r}}})
"""
    assert not python(script, KERAS_BACKEND=backend).strip()
