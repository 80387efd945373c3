import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from twogate import _native
from twogate.core import engine

os.environ.setdefault("KERAS_BACKEND", "torch")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Test workers share the cores, where PyTorch's spinning threads make training several times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

if np.__version__.startswith("1."):  # where assert_allclose lacks `strict`
    _assert_allclose = np.testing.assert_allclose

    def _with_strict(actual, desired, *arguments, strict=False, **options):
        forms = [(np.shape(array), np.asarray(array).dtype) for array in (actual, desired)]
        assert not strict or forms[0] == forms[1], forms
        _assert_allclose(actual, desired, *arguments, **options)

    np.testing.assert_allclose = _with_strict

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and models beside the checkout, which is optional."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the folder of real data and models is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """What the tests compile stays out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli(capsys):
    """Run the command in this process; the result has returncode, stdout and stderr."""
    from twogate.cli.app import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def python():
    """Run a script in a fresh interpreter, require success, and return what it printed."""

    def run(script, **environment):
        result = subprocess.run(
            [sys.executable, "-c", script],
            capture_output=True,
            text=True,
            timeout=300,
            env={**os.environ, **environment},
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def use_narrow_set():
    """Chooses the narrow products by name, until the test ends."""
    default = engine.instruction_set()
    yield _native.use_narrow_set
    _native.use_instruction_set(default)
