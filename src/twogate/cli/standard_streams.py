"""Standard output and error that may be closed, full, or unable to spell the text."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from twogate.errors import FileError


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Within the block, a result that is lost is an error, and a note that is lost is not."""
    # On Windows, Python would write to pipes and files in a code page, which spells few letters.
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    output, error = _Guarded(sys.stdout, vital=True), _Guarded(sys.stderr, vital=False)
    with redirect_stderr(cast("TextIO", error)), redirect_stdout(cast("TextIO", output)):
        yield


class _Guarded:
    def __init__(self, stream: TextIO | None, vital: bool) -> None:
        self._stream, self._vital = stream, vital

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        try:
            if self._stream is None:
                raise OSError(errno.EBADF, "it is closed")
            self._stream.write(text)
            if "\n" in text:  # so that nothing is left to fail while Python exits
                self._stream.flush()
        except UnicodeEncodeError as error:
            raise FileError(
                f"Standard output is in {self.encoding}, which cannot spell "
                f"{error.object[error.start]!a}. Write to a file with -o, or set PYTHONUTF8=1."
            ) from error
        except OSError as error:
            self._fail(error)
        return len(text)

    def flush(self) -> None:
        try:
            if self._stream is not None:
                self._stream.flush()
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        if self._stream is not None:  # Python would try the rest again at exit
            with suppress(OSError, ValueError), open(os.devnull, "wb") as null:  # noqa: PTH123
                os.dup2(null.fileno(), self._stream.fileno())
        # A reader that has seen enough, as `head` has, is no fault. Windows says EINVAL.
        if self._vital and error.errno in (errno.EPIPE, errno.EINVAL):
            raise SystemExit(1)
        if self._vital:
            raise FileError(
                f"Cannot write standard output: {error.strerror or error}. "
                "Send it somewhere that is writable and has room."
            ) from error
