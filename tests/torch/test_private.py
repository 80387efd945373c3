import re
from pathlib import Path

import twogate.torch

# A name with one leading underscore, in PyTorch's modules or on the base class of its layers.
PRIVATE = re.compile(
    r"\b(torch|nn|forward_ad)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_\w|"
    r"\._(flat_weights|all_weights|(init|update)_flat_weights)"
)


def test_private_functions_of_pytorch_are_used_in_one_file():
    folder = Path(twogate.torch.__file__).parent
    users = [path.name for path in folder.rglob("*.py") if PRIVATE.search(path.read_text("utf-8"))]
    assert users == ["private.py"]
