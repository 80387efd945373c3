"""One thread at a time on a stream, where a second would lose steps.

A flag costs a few nanoseconds, and a lock a third of a small step. Python switches threads only at
calls and loops, so testing the flag and setting it are one action if no call lies between them.
"""

import functools
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeVar, cast

from twogate.errors import InputError

_Method = TypeVar("_Method", bound=Callable[..., Any])

STEPPING = -1  # the user during a native step, which calls no other method


class Exclusive:
    """A stream whose methods that change the state are `@exclusive`."""

    _user: int | None = None  # the thread that is in one of them


def in_use() -> InputError:
    return InputError(
        "Another thread is using this stream, so this call did nothing. Give each thread its own "
        "stream, from .stream() or copy.copy, or hold a lock around each call."
    )


def exclusive(method: _Method) -> _Method:
    @functools.wraps(method)
    def guarded(self: Exclusive, *arguments: Any, **named: Any) -> Any:
        thread = get_ident()
        user = self._user
        if user is not None and user != thread:
            raise in_use()
        self._user = thread
        try:
            return method(self, *arguments, **named)
        finally:
            self._user = user

    return cast("_Method", guarded)
