"""Writing keeps what surrounds a file. Each node here is one that the test makes."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from twogate import _files
from twogate._files import check_companion, check_outputs, reserved, write_bytes
from twogate.errors import FileError, InputError

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and pipes")


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old.csv").write_bytes(b"old content")
    yield path
    assert not list(tmp_path.glob(".twogate-*"))


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_the_mode_is_kept_and_the_draft_is_never_more_open(old, mode):
    old.chmod(mode)
    os.utime(old, (0, 0))
    with _files.atomic_path(old) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == mode
        draft.write_bytes(b"new")
        assert old.read_bytes() == b"old content"
    assert (old.read_bytes(), stat.S_IMODE(old.stat().st_mode)) == (b"new", mode)
    assert old.stat().st_mtime > 0


@posix
@pytest.mark.parametrize("allowed", [True, False])
def test_the_owner_is_kept(old, allowed, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(old, 4321, 8765)
    if not allowed:
        monkeypatch.setattr(os, "chown", refuse)
    write_bytes(old, b"new")
    assert (old.read_bytes(), old.stat().st_uid, old.stat().st_gid) == (b"new", 4321, 8765)


@posix
@pytest.mark.parametrize("target", ["old.csv", "absent.csv"])
def test_a_symbolic_link_stays_and_its_target_is_written(old, target):
    (link := old.with_name("link.csv")).symlink_to(target)
    (outer := old.with_name("outer.csv")).symlink_to(link)
    check_outputs([outer])
    assert not old.with_name("absent.csv").exists()
    write_bytes(outer, b"new")
    assert (outer.is_symlink(), link.is_symlink()) == (True, True)
    assert old.with_name(target).read_bytes() == b"new"
    _files.remove(outer)
    assert (outer.is_symlink(), old.with_name(target).exists()) == (True, False)


@pytest.mark.parametrize("content", [b"", b"new", b"longer than the old content"])
def test_hard_links_stay_one_file(old, content):
    (other := old.with_name("other.csv")).hardlink_to(old)
    write_bytes(old, content)
    assert other.samefile(old)
    assert other.read_bytes() == content


def test_a_file_that_cannot_be_renamed_over_is_written_in_place(old, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "mounted")

    monkeypatch.setattr(Path, "replace", busy)
    write_bytes(old, b"new")
    assert old.read_bytes() == b"new"


def test_a_read_only_file_is_refused(old):
    old.chmod(0o444)
    with pytest.raises(FileError, match="read-only"):
        write_bytes(old, b"new")
    assert old.read_bytes() == b"old content"


@posix
def test_a_pipe_is_written_into_and_a_check_does_not_open_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    check_outputs([pipe])  # with no reader, opening it would hang
    check_companion(pipe, b"ours")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:  # noqa: PTH123
        write_bytes(pipe, b"a")
        with _files.appending(pipe, b"b") as append:
            append(b"c")
        assert reader.read() == b"abc"
    _files.remove(pipe)
    assert pipe.is_fifo()


@posix
def test_a_device_is_written_into():
    controller, terminal = os.openpty()
    try:
        write_bytes(name := os.ttyname(terminal), b"new")
        assert os.read(controller, 10) == b"new"
        assert Path(name).is_char_device()
    finally:
        os.close(terminal)
        os.close(controller)


@posix
def test_an_open_file_is_written_where_it_stands(old):
    """As in `-o /dev/stdout >> old.csv`."""
    with old.open("ab", buffering=0) as file:
        (stdout := old.with_name("stdout")).symlink_to(f"/dev/fd/{file.fileno()}")
        write_bytes(stdout, b", new")
        file.write(b", newer")
    assert old.read_bytes() == b"old content, new, newer"


@posix
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_output_is_no_input_and_no_other_output_by_any_name(old, link):
    link(other := old.with_name("other.csv"), old)
    with pytest.raises(InputError, match=r"replace the input .*old\.csv"):
        check_outputs([None, other], [3, None, "y", "\0", "x" * 300, old])
    with pytest.raises(InputError, match="also another file"):
        check_outputs([old, other])


@posix
def test_impossible_names_are_explained(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    names = {"x" * 300: "shorter name", "loop": "Mend the link", "a\0b": "null", ".": "a folder"}
    for name, words in names.items():
        with pytest.raises(FileError, match=words):
            check_outputs([tmp_path / name])
    write_bytes(longest := tmp_path / f"a.{'x' * 250}", b"new")
    assert longest.read_bytes() == b"new"


def test_a_reservation_ends_with_its_process(old):
    script = (
        "import sys; from twogate._files import reserved\n"
        "with reserved(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, old], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(FileError, match="Another run"), reserved(old):
            pass
        with reserved(old.with_name("beside.csv")):
            pass
        other.kill()
    with reserved(old):
        pass
