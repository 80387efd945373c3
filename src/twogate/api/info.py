"""What this installation runs on."""

from importlib import metadata
from typing import TypedDict

from twogate import _native
from twogate._extras import EXTRA_OF
from twogate.core import engine


class Info(TypedDict):
    version: str
    instruction_set: str
    instruction_sets: list[str]
    narrow_instructions: dict[str, str]  # by precision
    threads: int
    extras: dict[str, str | None]


def _installed_version(package: str) -> str | None:
    try:
        return metadata.version("scikit-learn" if package == "sklearn" else package)
    except metadata.PackageNotFoundError:
        return None


def info() -> Info:
    return Info(
        version=metadata.version("twogate"),
        instruction_set=engine.instruction_set(),
        instruction_sets=_native.instruction_sets(),
        narrow_instructions=engine.narrow_instructions(),
        threads=engine.num_threads(),
        extras={package: _installed_version(package) for package in EXTRA_OF},
    )
