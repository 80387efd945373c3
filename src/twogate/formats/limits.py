"""What a foreign file may make us allocate."""

import math
import zipfile
from collections.abc import Iterable
from pathlib import Path

from twogate.errors import FileError

MOST_BYTES = 4 * 2**30  # of any file that is parsed whole, and of what any file unpacks to
MOST_JSON_BYTES = 256 * 2**20
MOST_EXPANSION = 100  # bytes of data per byte of file...
FREE_BYTES = 64 * 2**20  # ...beyond this many


def most_unpacked(stored: int) -> int:
    return min(MOST_BYTES, FREE_BYTES + MOST_EXPANSION * stored)


class Budget:
    """Counts the bytes that a file declares, before they are allocated."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stored = path.stat().st_size
        self._spent = 0

    def add_file(self, size: int) -> None:
        """Count a file of external data as part of this one."""
        self._stored += size

    def spend(self, what: str, shape: Iterable[int], itemsize: int = 1) -> None:
        size = math.prod(abs(int(length)) for length in shape) * itemsize
        self._spent += size
        limit = most_unpacked(self._stored)
        if self._spent > limit:
            raise FileError(
                f"{self.path} declares {size:,} bytes for {what}, which takes it over the limit "
                f"of {limit:,} bytes for a file of its size. It is probably damaged."
            )

    def spend_on_archive(self, archive: zipfile.ZipFile) -> None:
        self.spend("its unpacked content", [sum(entry.file_size for entry in archive.infolist())])


def read_whole(path: Path, limit: int = MOST_BYTES) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise FileError(
            f"{path} has {size:,} bytes, over the limit of {limit:,} for its format. "
            "Save the recurrent layers alone, as safetensors."
        )
    return path.read_bytes()
