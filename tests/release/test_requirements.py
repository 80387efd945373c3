"""What works, and what is said, when requirements are missing or old."""

import re
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import twogate as tg
from tests.release.lowest import bounds
from twogate.errors import MissingExtraError

HERE = Path(__file__).parent
slow = pytest.mark.slow


def with_requirements(*names):
    """These distributions, and all that pip installs with them."""
    found, waiting = set(), [*names]
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            listed = map(Requirement, metadata.requires(name) or [])
            waiting += [r.name for r in listed if not r.marker or r.marker.evaluate({"extra": ""})]
    return found


def hiding_all_but(*names):
    """Python code after which our other requirements are not found."""
    kept = with_requirements("numpy", *names)
    hidden = [name for name in bounds() if canonicalize_name(name) not in kept]
    return f"""
import sys
from importlib.machinery import PathFinder
class Finder(PathFinder):
    def find_spec(name, *others):
        return None if name in {hidden} else PathFinder.find_spec(name, *others)
sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


@pytest.mark.parametrize(
    "installed",
    [
        "numpy",
        "torch",
        "jax",
        "keras jax",
        pytest.param("keras torch", marks=slow),
        pytest.param("flax", marks=slow),
    ],
)
def test_layers_need_only_numpy_and_their_framework(installed, python):
    names = installed.split()
    script = f"import runpy; runpy.run_path({str(HERE / 'layers_alone.py')!r})['use_{names[0]}']()"
    python(hiding_all_but(*names) + script, KERAS_BACKEND="", JAX_DISABLE_MOST_OPTIMIZATIONS="1")


def test_a_requirement_that_was_left_out_is_named(python):
    script = """
import twogate as tg
try:
    tg.load
except ImportError as error:
    print(*error.__notes__)
"""
    said = python(hiding_all_but() + script)
    assert re.fullmatch(r'This needs (\w+)\. Run pip install "\1>=[\d.]+"\.\n', said)


def test_the_command_names_it_too(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.setattr("twogate.cli.commands.info.info", lambda: __import__("pandas"))
    result = cli("info")
    assert result.returncode == 1
    assert 'Error: This needs pandas. Run pip install "pandas>=' in result.stderr


def test_a_pytorch_whose_loader_can_run_code_reads_no_checkpoint(tmp_path, monkeypatch):
    torch.save(torch.nn.GRU(2, 3).state_dict(), tmp_path / "gru.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1+cpu"))
    with pytest.raises(MissingExtraError, match=rf"{bounds()['torch']} or later, found 2\.5\.1"):
        tg.read_layers(tmp_path / "gru.pt")


def test_the_command_names_even_its_own_parser(python):
    script = """
from twogate.__main__ import main
try:
    main()
except SystemExit as end:
    print(end)
"""
    assert python(hiding_all_but() + script).startswith("Error: This needs typer. Run pip install")
