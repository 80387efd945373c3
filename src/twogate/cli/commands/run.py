"""`twogate run`."""

import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from twogate._extras import require
from twogate.errors import FileError

# All that follows the script belongs to the script, even --help.
CONTEXT = {"allow_interspersed_args": False}

_STARTUP = Path(__file__).parents[2] / "torch" / "startup"


def command(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python program.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="ARGS", help="Its own arguments.")
    ] = None,
) -> None:
    """Run a Python script with its torch.nn recurrent layers on twogate's kernels.

    It runs as `python SCRIPT ARGS` would, with twogate.torch.enable() in it and in the Python
    processes that it starts.
    """
    if find_spec("torch") is None:
        require("torch", "twogate run")
    if script != "-" and not Path(script).exists():
        raise FileError(f"There is no script {script}. Pass the path of a Python file.")
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path}
    line = [sys.executable, "--", script, *(arguments or [])]
    # Becoming the script passes on every signal. Windows cannot, and a program that only calls
    # this command must go on afterwards.
    if os.name == "posix" and sys.argv[1:2] == ["run"]:
        os.execve(sys.executable, line, environment)
    process = subprocess.Popen(line, env=environment)
    while process.returncode is None:
        with suppress(KeyboardInterrupt):  # the script gets Ctrl-C too, and decides what it means
            process.wait()
    raise typer.Exit(process.returncode)
