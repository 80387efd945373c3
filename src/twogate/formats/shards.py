"""Weights that are split over several files, as Keras and Hugging Face write large ones."""

import re
from pathlib import Path

from twogate.errors import FileError
from twogate.formats.containers import parse_json

_NUMBERED = re.compile(r"(?P<stem>.*-)\d{5}(?P<rest>-of-(?P<count>\d{5})\.\w+)")
_OF_KERAS = re.compile(r"(?P<stem>.*)_\d{5}\.weights\.h5")


def shards_of(path: Path) -> list[Path]:
    """Every file of the set that `path` belongs to or is the index of; or else `path` alone."""
    names = []
    if match := _NUMBERED.fullmatch(path.name):
        names = [f"{match['stem']}{n + 1:05}{match['rest']}" for n in range(int(match["count"]))]
    elif match := _OF_KERAS.fullmatch(path.name):
        index = path.with_name(f"{match['stem']}.weights.json")
        names = _listed_in(index) if index.is_file() else []
    if path.name not in names:
        is_index = path.name.endswith((".weights.json", ".index.json"))
        names = _listed_in(path) if is_index else []
    if missing := [name for name in names if not path.with_name(name).is_file()]:
        raise FileError(
            f"{path} is part of a set of {len(names)} shards, and {missing[0]!r} is missing. "
            "Put them all in one folder."
        )
    return [path.with_name(name) for name in names] or [path]


def _listed_in(index: Path) -> list[str]:
    files = parse_json(index).get("weight_map", {}).values()
    return sorted({name for own in files for name in (own if isinstance(own, list) else [own])})
