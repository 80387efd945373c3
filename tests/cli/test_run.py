"""`twogate run`, against `python` on the same script."""

import os
import signal
import subprocess
import sys

import pytest

TWOGATE_RUN = [sys.executable, "-m", "twogate", "run"]


def run(start, *arguments, **options):
    done = subprocess.run([*start, *arguments], capture_output=True, timeout=300, **options)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("ending", ["sys.exit(3)", "1 / 0", "os.kill(os.getpid(), 15)"])
def test_a_script_runs_as_it_does_under_python(ending, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = True")
    (tmp_path / "script.py").write_text(
        "import os, sys, sitecustomize\n"
        "print(__name__, __file__, sys.argv, sys.path, sitecustomize.MINE, input())\n"
        "print({'torch', 'numpy', 'twogate'} & {*sys.modules}, flush=True)\n" + ending
    )
    path = os.pathsep.join([str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])
    options = {"cwd": tmp_path, "input": b"typed", "env": {**os.environ, "PYTHONPATH": path}}
    line = ["script.py", "--help", "-o", "a b", "--", "--json", ""]
    found = run(TWOGATE_RUN, *line, **options)
    assert found == run([sys.executable], *line, **options)
    assert found[0] in (3, 1, -signal.SIGTERM if os.name == "posix" else signal.SIGTERM)
    assert "typed" in found[1]


def test_the_script_and_its_children_run_on_the_kernels(tmp_path):
    (tmp_path / "script.py").write_text("""
import multiprocessing

def report():
    import torch
    print(type(torch.nn.GRU(3, 4)(torch.randn(9, 2, 3))[0].grad_fn).__name__, flush=True)

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    import twogate.torch  # before torch, which it imports
    report()
    child.join()
    twogate.torch.disable()
    report()
""")
    code, printed, errors = run(TWOGATE_RUN, tmp_path / "script.py")
    assert (code, errors) == (0, "")
    assert ["Recurrence" in line for line in printed.split()] == [True, True, False]


def test_a_program_that_calls_the_command_goes_on(cli, tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(4)")
    assert cli("run", tmp_path / "script.py").returncode == 4


def test_a_missing_script_is_named(cli):
    result = cli("run", "absent.py")
    assert result.returncode == 1
    assert "no script absent.py" in result.stderr
