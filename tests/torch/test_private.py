import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import twogate
from twogate.torch import private

# A name with one leading underscore, in PyTorch's modules or on its modules and layers.
PRIVATE = re.compile(
    r"(?<!\")\b(torch|nn|forward_ad)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_\w|"
    r"\._(flat_weights|all_weights|(init|update)_flat_weights|buffers|call_impl|\w+ward_\w*hooks)"
)


def test_private_functions_of_pytorch_are_used_in_one_file():
    folder = Path(twogate.__file__).parent
    users = [path.name for path in folder.rglob("*.py") if PRIVATE.search(path.read_text("utf-8"))]
    assert users == ["private.py"]


def test_this_pytorch_needs_no_fallback():
    import torch._dynamo  # noqa: F401  (its trial waits for this)

    assert private.failed == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("fate", ["renamed", pytest.param("changed", marks=pytest.mark.slow)])
def test_results_and_gradients_outlive_each_private_name(fate):
    script = Path(__file__).with_name("without_private.py")
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-P", script, fate], capture_output=True, text=True, env=environment
    )
    *failures, count = result.stdout.split() or [0]
    assert not failures, result.stderr
    assert int(count) > 50, result.stderr
