"""Telling the user what was assumed."""

import logging
from collections.abc import Iterable

LOGGER = logging.getLogger("twogate")


def printable(text: str) -> str:
    """Text that quotes a file, with the characters that would steer a terminal escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(subject: object, notes: Iterable[str]) -> None:
    """Log notes as warnings, which Python prints to standard error unless told otherwise.

    They are not `warnings`, since so many scripts that use these frameworks silence those.
    """
    for note in notes:
        LOGGER.warning("%s", printable(f"{subject}: {note}."))
