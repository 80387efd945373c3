"""Prints the lower bounds in pyproject.toml as constraints for pip."""

import itertools
import tomllib
from pathlib import Path


def bounds():
    """The lowest version of each requirement on Linux, the extras' too, by name."""
    path = Path(__file__).resolve().parents[2] / "pyproject.toml"
    project = tomllib.loads(path.read_text("utf-8"))["project"]
    lines = itertools.chain(project["dependencies"], *project["optional-dependencies"].values())
    return dict(line.split(">=") for line in lines if ">=" in line and ";" not in line)


if __name__ == "__main__":
    for name, version in bounds().items():
        print(f"{name}=={version}")
