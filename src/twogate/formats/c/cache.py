"""Built libraries, kept in a folder that only their user can write to."""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from twogate._files import write_bytes
from twogate.core.notes import say
from twogate.errors import FileError

ON_WINDOWS = sys.platform == "win32"
LIBRARY_SUFFIX = ".dll" if ON_WINDOWS else ".so"

_MOST_BYTES = 2**30  # beyond this, those unused for longest are deleted


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _is_ours(path: Path, forbidden: int = 0) -> bool:
    """Windows has no such owners and modes, and keeps others out of a user's own folders."""
    status = path.stat()
    return ON_WINDOWS or (status.st_uid == os.getuid() and not status.st_mode & forbidden)


def _base() -> Path:
    for name in ["XDG_CACHE_HOME", *["LOCALAPPDATA"] * ON_WINDOWS]:
        if (folder := Path(os.environ.get(name, ""))).is_absolute():
            return folder
    return Path.home() / ".cache"


class Cache:
    """The entry for a key. Loading a library runs it, so one that others could change is not used.

    A file's name ends in its own digest, which shows damage, and lets two builds finish at once.
    """

    def __init__(self, *key: str) -> None:
        self._key = _digest("\0".join(key).encode())
        self._folder: Path | None = None
        try:
            folder = _base() / "twogate"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_ours(folder, forbidden=stat.S_IWGRP | stat.S_IWOTH):
                raise PermissionError(f"other users can write to {folder}")
            self._folder = folder
        except (OSError, RuntimeError) as error:
            _not_kept(error)

    def read(self) -> bytes | None:
        for path in self._folder.glob(f"{self._key}-*{LIBRARY_SUFFIX}") if self._folder else ():
            with suppress(OSError):  # another process may be deleting it
                content = path.read_bytes()
                if path.stem == f"{self._key}-{_digest(content)}" and _is_ours(path):
                    path.touch()
                    return content
        return None

    def write(self, content: bytes) -> None:
        if not self._folder:
            return
        try:
            write_bytes(self._folder / f"{self._key}-{_digest(content)}{LIBRARY_SUFFIX}", content)
        except FileError as error:
            _not_kept(error)
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self._folder.glob(f"*-*{LIBRARY_SUFFIX}")]
            total = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                if (total := total + status.st_size) > _MOST_BYTES:
                    path.unlink()


def _not_kept(error: Exception) -> None:
    advice = "set XDG_CACHE_HOME to a folder of your own"
    say("twogate.compile", [f"the result is not cached ({str(error).rstrip('.')}); {advice}"])
