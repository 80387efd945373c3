"""What differs on Windows: code pages, files in use, device names and loaded libraries.

`make test-windows` runs these under Wine.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.formats.c.networks import normal
from tests.release.stored import path_of
from twogate._files import check_outputs, write_bytes
from twogate._memory import memory_limit
from twogate.errors import FileError

if sys.platform != "win32":
    pytest.skip("this is not Windows", allow_module_level=True)

import _winapi

WORDS = ["żółć", "東京", "ab"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's home, with the temporary files too."""
    (home := tmp_path / "Zoë 東京").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    return home


def command(*arguments, stdin=b""):
    line = [sys.executable, "-m", "twogate", *arguments]
    result = subprocess.run(line, input=stdin, capture_output=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode("utf-8")


@contextmanager
def open_in_a_spreadsheet(path):
    share_read, arguments = 1, (0, _winapi.OPEN_EXISTING, 0, 0)
    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_WRITE, share_read, *arguments)
    yield
    _winapi.CloseHandle(handle)


def test_a_pipe_gets_utf_8_and_one_line_end_for_each_row(folder):
    model = path_of("translate")
    header = model.with_suffix(".input.csv").read_text("utf-8").split(",")[0]
    (folder / "słowa.csv").write_text("\n".join([header, *WORDS]), "utf-8")
    lines = command("predict", model, "słowa.csv").split("\r\n")
    assert [line.split(",")[0] for line in lines[1:]] == [*WORDS, ""]


def test_a_stream_reads_what_powershell_pipes():
    model = path_of("chain_skip")
    printed = command("stream", model, "--json", stdin=b"\xef\xbb\xbf1,2,3\r\n4,5,6\r\n")
    expected = tg.load(model).stream().process([[1, 2, 3], [4, 5, 6]])
    assert_allclose([json.loads(line)["output"] for line in printed.splitlines()], expected, 1e-5)


def test_a_script_gets_its_wildcards_unexpanded(folder):
    (folder / "script.py").write_text("import sys; print(*sys.argv[1:])", "utf-8")
    assert command("run", "script.py", "*.py", "100%%").split() == ["*.py", "100%%"]


def test_a_file_that_is_being_read_is_written(folder):
    write_bytes(path := folder / "log.csv", b"old content")
    with path.open("rb"):
        write_bytes(path, b"new")
    assert [file.read_bytes() for file in folder.iterdir()] == [b"new"]


def test_a_file_in_a_spreadsheet_is_refused_before_the_work(folder):
    write_bytes(path := folder / "out.csv", b"old")
    with open_in_a_spreadsheet(path), pytest.raises(FileError, match="Close it"):
        check_outputs([path])
    assert [file.read_bytes() for file in folder.iterdir()] == [b"old"]


def test_a_device_is_written_into_and_an_impossible_name_refused(folder):
    check_outputs(["NUL"])
    write_bytes("NUL", b"nothing")
    with pytest.raises(FileError, match="without any of"):
        check_outputs(["what?.csv"])
    assert not list(folder.iterdir())


def test_a_loaded_model_does_not_hold_its_file(folder):
    chain, x = tg.Chain([tg.GRU(2, 3)]), normal(5, 2)
    for name in ("net.safetensors", "net.onnx"):
        tg.save(chain, name)
        loaded = tg.load(name)
        Path(name).unlink()
        assert_allclose(loaded(x), chain(x), atol=1e-6)


@pytest.mark.parametrize("compiler", os.environ.get("TEST_COMPILERS", "").split(";"))
@pytest.mark.parametrize("name", ["chain_skip", "chain_tagger_int8", "graph_denoiser"])
def test_c_is_checked_and_compiled(name, compiler, folder, cli, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    model = tg.load(path_of(name))
    result = cli("convert", path_of(name), "net.c")
    assert (
        "check: built with " + (compiler and Path(compiler.split()[0]).as_posix()) in result.stdout
    )
    given = json.loads(path_of(name).with_suffix(".input.json").read_bytes())
    x = np.array(next(iter(given.values())))
    x = x if isinstance(model, tg.Graph) else x[0]
    for _ in ("built", "cached"):
        assert_allclose(tg.compile(model).stream().process(x), model.stream().process(x), atol=1e-5)
    assert not [path for path in folder.iterdir() if path.is_dir()]


def test_libraries_are_cached_locally_and_do_not_pile_up(folder, python):
    script = "import twogate as tg; tg.compile(tg.GRU(1, 4))"
    for _ in range(2):
        python(script, TMPDIR=str(folder), XDG_CACHE_HOME="", LOCALAPPDATA=str(folder))
    assert len(list(folder.glob("twogate/*.dll"))) == len(list(folder.glob("twogate-*"))) == 1


def test_the_memory_is_known():
    assert 2**28 < memory_limit() < 2**50


def test_the_kernels_borrow_pytorch_s_threads():
    pytest.importorskip("torch")
    assert pytest.importorskip("twogate.torch.private").parallel_for()
