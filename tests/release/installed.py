"""Uses an installed twogate as a newcomer would, in an empty folder. It needs no test library.

Each extra that is installed is used, and each that is not must give its install line.
"""

import contextlib
import importlib.resources
import importlib.util
import json
import runpy
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import twogate as tg

HERE = Path(__file__).resolve().parent
STORED = HERE / "stored" / "version_1"


def command(*arguments, extra=None, stdin=None):
    """Run the command. Without the `extra` that it needs, it must say how to install that."""
    program = Path(sysconfig.get_path("scripts"), "twogate")
    result = subprocess.run([program, *arguments], input=stdin, capture_output=True, text=True)
    said = result.stdout + result.stderr
    assert "Traceback" not in said, said
    if extra and not importlib.util.find_spec({"onnx": "onnxruntime"}.get(extra, extra)):
        assert f'pip install ".[{extra}]"' in said, said
    else:
        assert result.returncode == 0, said
    return result.stdout


def use_everything():
    package = importlib.resources.files("twogate")
    assert HERE.parents[1] / "src" not in Path(tg.__file__).parents, "this is the checkout"
    assert all(package.joinpath(name).is_file() for name in ("py.typed", "_native.pyi"))
    check = runpy.run_path(str(HERE / "stored.py"))["check"]
    for path in STORED.parent.glob("*/*.safetensors"):
        check(path)

    model, table = STORED / "forecast.safetensors", STORED / "forecast.input.csv"
    assert command("predict", model, table, "--plot", "plot.png").startswith("step,y")
    assert json.loads(command("evaluate", model, table, "--json"))["rmse"] > 0
    command("inspect", model, table, "-o", "report.html")
    chain = STORED / "chain_skip.safetensors"
    assert command("stream", chain, stdin="1,2,3\n4,5,6\n").count("\n") == 2
    command("convert", chain, "net.c")
    assert all(Path(name).stat().st_size for name in ("plot.png", "report.html", "net.c", "net.h"))

    train = ["train", "forecast", table, "--target=y", "--epochs=2", "-o", "new.safetensors"]
    if command(*train, extra="torch"):
        assert command("predict", "new.safetensors", table).startswith("step,y")
        command(*train, "--tensorboard=board", extra="tensorboard")
    layer = STORED / "layer_gru_deep.safetensors"
    command("convert", layer, "gru.onnx", extra="onnx")
    assert "GRU" in command("show", "gru.onnx")
    for extra, there, back in [
        ("keras", tg.to_keras, tg.from_keras),
        ("flax", tg.to_flax, lambda pair: tg.from_flax(*pair)),
    ]:
        if importlib.util.find_spec(extra):
            assert back(there(tg.GRU(3, 4))).hidden_size == 4
            continue
        try:
            there(tg.GRU(3, 4))
        except ImportError as error:
            assert f'pip install ".[{extra}]"' in str(error)  # noqa: PT017
        else:
            raise AssertionError(f"{extra} is absent, and was not missed")
    print(command("info"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        use_everything()
