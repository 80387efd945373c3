"""Conventions of the source that no linter checks."""

import re
from pathlib import Path

import twogate
from tests.release.import_cycles import find_cycle

SOURCE = Path(twogate.__file__).parent


def test_a_cycle_through_a_package_and_a_function_is_found(tmp_path, monkeypatch):
    package = tmp_path / "circular"
    package.mkdir()
    (package / "__init__.py").write_text("from circular.a import f\nLIMIT = 1\n")
    (package / "a.py").write_text("def f():\n    from circular import LIMIT\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(find_cycle("circular")) == {"circular", "circular.a"}
    (package / "a.py").write_text("def f(): ...\n")
    assert find_cycle("circular") is None


def test_messages_name_only_options_that_exist():
    public = Path(__file__).with_name("public.txt").read_text()
    named = {
        option
        for path in SOURCE.rglob("*.py")
        for option in re.findall(r"""\bflag\(['"](\w+)['"]\)""", path.read_text())
    }
    assert len(named) > 20
    assert {name.replace("_", "-") for name in named} <= set(re.findall(r"--([\w-]+)", public))
