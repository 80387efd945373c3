"""All writing of users' files.

A file is replaced whole, and keeps its mode, its owner and its links. A pipe or a device is
written into. Each check leaves everything as it was, so a run calls them all before it starts.
"""

import errno
import hashlib
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from twogate.errors import FileError, InputError

StrPath = str | os.PathLike[str]

_MARKED_WITHIN = 4096  # bytes from the start of a file
_MOST_LINKS = 40
_ADVICE = {
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.ELOOP: "Mend the link, or choose another name.",
    errno.EPIPE: "Keep its reader running.",
}
# Windows refuses to replace a file that any program has open, and to write into one that a
# spreadsheet has. Elsewhere, only a file that is mounted into a container cannot be replaced.
_ON_WINDOWS = sys.platform == "win32"
_IN_USE = (errno.EBUSY, errno.EACCES) if _ON_WINDOWS else (errno.EBUSY,)
if _ON_WINDOWS:
    _ADVICE[errno.EACCES] = "Close it if a program has it open, or choose another name or folder."
    _ADVICE[errno.EINVAL] = 'Choose a name without any of < > : " | ? *.'


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turn the system's refusal to write `path` into our error."""
    try:
        yield
    except OSError as error:
        usual = "Choose a folder that exists, is writable and has room."
        advice = _ADVICE.get(error.errno or 0, usual)
        raise FileError(f"Cannot write {path}: {error.strerror or error}. {advice}") from error


def descriptor_of(path: StrPath) -> int | None:
    """The number of this process's open file that `path` stands for, as /dev/stdout does for 1."""
    hop = Path(path)
    with suppress(OSError, ValueError):
        for _ in range(_MOST_LINKS):
            if hop.name.isdecimal() and _real(hop.parent) == _real("/dev/fd"):
                return int(hop.name)
            hop = hop.parent / hop.readlink()
    return None


def is_stream(path: StrPath) -> bool:
    """Whether `path` is a pipe, a device or an open file, which can only be written into."""
    try:
        mode = Path(path).stat().st_mode
    except (OSError, ValueError):
        return False
    return not stat.S_ISDIR(mode) and (not stat.S_ISREG(mode) or descriptor_of(path) is not None)


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a path to write to, whose content goes to `path` only if the block succeeds."""
    with writing(path), _draft_for(Path(path)) as (draft, finish):
        yield draft
        finish()


def write_bytes(path: StrPath, content: bytes) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(content)


@contextmanager
def appending(path: StrPath, start: bytes) -> Iterator[Callable[[bytes], None]]:
    """Begin `path` anew with `start`, and yield a function that adds to it at once."""

    def append(content: bytes) -> None:
        with writing(path):
            file.write(content)
            file.flush()

    if not (stream := is_stream(path)):
        write_bytes(path, start)
    with writing(path):
        file = _open_stream(path) if stream else Path(path).open("ab")  # noqa: SIM115
    try:
        append(start if stream else b"")
        yield append
    finally:
        with suppress(OSError):  # whatever is still unwritten has been reported
            file.close()


def remove(path: StrPath) -> None:
    """Delete a file of ours. A link to it stays, as does a pipe or device."""
    if not is_stream(path):
        with writing(path):
            _real(path).unlink(missing_ok=True)


def check_writable(path: StrPath) -> None:
    """Fail now if `path` could not be written later."""
    with writing(path), _draft_for(Path(path)):
        pass


def check_companion(path: StrPath, mark: bytes) -> None:
    """The same for a file that the user did not name, which is replaced only if we wrote it.

    `mark` is a regular expression that is found near the start of all files of ours of that kind.
    """
    check_writable(path)
    with writing(path):
        if is_stream(path) or not Path(path).exists():
            return
        with Path(path).open("rb") as file:
            start = file.read(_MARKED_WITHIN)
    if start and not re.search(mark, start):
        raise FileError(
            f"This would also replace {path}, which twogate did not write for it. "
            "Move that file, or choose another name for the output."
        )


def check_outputs(written: Iterable[StrPath | None], read: Iterable[object] = ()) -> None:
    """Fail now unless all paths in `written` are writable, and differ from one another and from
    the paths among `read`, by whatever name or link.
    """
    inputs = {_identity(path): path for path in read if isinstance(path, str | os.PathLike)}
    outputs: dict[object, StrPath] = {}
    for path in filter(None, written):
        if not is_stream(path) and (identity := _identity(path)) is not None:
            if identity in inputs:
                raise InputError(
                    f"Writing {path} would replace the input {inputs[identity]}. "
                    "Choose another name."
                )
            if identity in outputs:
                raise InputError(f"{path} is also another file of this run. Choose another name.")
            outputs[identity] = path
        check_writable(path)


@contextmanager
def reserved(*paths: StrPath | None) -> Iterator[None]:
    """Keep other runs from these outputs. The system lets go of the locks if this process dies."""
    import filelock

    with ExitStack() as stack:
        for path in (path for path in paths if path and not is_stream(path)):
            real = _real(path)
            digest = hashlib.sha256(os.fsencode(os.path.normcase(real.name))).hexdigest()[:12]
            file = real.with_name(f".twogate-{digest}.lock")
            try:
                stack.enter_context(filelock.FileLock(file, timeout=0))
            except filelock.Timeout:
                raise FileError(
                    f"Another run is writing {path}. Wait until it ends, or choose another name."
                ) from None
            except (OSError, NotImplementedError):  # a folder or a file system without locks
                continue
            stack.callback(_quietly, file.unlink)
        yield


@contextmanager
def folder_for_outputs(folder: Path) -> Iterator[None]:
    """Make a writable folder, and remove what was made if it is still empty after the block."""
    with ExitStack() as stack:
        with writing(folder):
            for absent in [each for each in [folder, *folder.parents] if not each.exists()][::-1]:
                _real(absent).mkdir(exist_ok=True)
                stack.callback(_quietly, _real(absent).rmdir)
            _new_draft(folder, "").unlink()
        yield


@contextmanager
def _draft_for(path: Path) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Yield an empty file, and the function that then gives its content to `path`."""

    def pour() -> None:
        with draft.open("rb") as source, _open_stream(path) as sink:
            shutil.copyfileobj(source, sink)

    def replace() -> None:
        if not in_place:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            try:
                draft.replace(real)
                return
            except OSError as error:
                if error.errno not in _IN_USE:
                    raise
        _overwrite(real, draft.read_bytes())

    # The suffix stays, because some writers choose their format by it.
    old, stream, real, suffix = _replaceable(path), is_stream(path), _real(path), path.suffix[:16]
    in_place = old is not None and (stream or not os.access(real.parent, os.W_OK))
    folder = Path(tempfile.gettempdir()) if in_place else real.parent
    draft = _new_draft(folder, suffix, 0o600 if old else 0o666)
    try:
        # A new file would part from the old one's other names, or from its owner.
        if old and not in_place:
            in_place = old.st_nlink > 1 or not _inherit(draft, real, old)
        yield draft, pour if stream else replace
    finally:
        draft.unlink(missing_ok=True)


def _replaceable(path: Path) -> os.stat_result | None:
    """The status of what `path` leads to, if there is something."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    except ValueError as error:  # a NUL, or a character that the file system cannot spell
        raise FileError(f"Cannot write {str(path)!r}: {error}. Choose another name.") from error
    if stat.S_ISDIR(old.st_mode):
        raise FileError(f"Cannot write {path}: it is a folder. Give a file name.")
    if _ON_WINDOWS and not stat.S_ISREG(old.st_mode):  # its devices and pipes have no modes
        return old
    # The bits count too, since the system would let root write regardless.
    if descriptor_of(path) is None and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise FileError(
            f"Cannot write {path}: it is read-only. Make it writable, or choose another name."
        )
    if _ON_WINDOWS:
        path.open("rb+").close()
    return old


def _new_draft(folder: Path, suffix: str, mode: int = 0o666) -> Path:
    draft = folder / f".twogate-{secrets.token_hex(6)}{suffix}"
    draft.touch(mode, exist_ok=False)
    return draft


def _inherit(draft: Path, path: Path, old: os.stat_result) -> bool:
    """Give the draft the owner, mode and extended attributes of `path`, if that is allowed."""
    try:
        if ((new := draft.stat()).st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            shutil.chown(draft, old.st_uid, old.st_gid)
        shutil.copystat(path, draft)
    except PermissionError:
        return False
    os.utime(draft)
    return True


def _overwrite(path: Path, content: bytes) -> None:
    """The file grows first, so that a full disk leaves it as it was."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(content[size:])
    except OSError:
        os.truncate(path, size)
        raise
    with path.open("rb+") as file:
        file.write(content[:size])
        file.truncate(len(content))
        os.fsync(file.fileno())


def _open_stream(path: StrPath) -> BinaryIO:
    """Opening /dev/stdout by name would start over in the file that the shell appends to."""
    number = descriptor_of(path)
    return Path(path).open("wb") if number is None else os.fdopen(os.dup(number), "wb")


def _real(path: StrPath) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: StrPath) -> object:
    """Equal for all names of one file. None for a name that no file can have."""
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        return _real(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else _real(path)


def _quietly(action: Callable[[], object]) -> None:
    with suppress(OSError):
        action()
