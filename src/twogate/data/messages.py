"""The wording that messages about data and training share."""

from collections.abc import Sequence

import numpy as np

from twogate.core.notes import LOGGER


def flag(option: str) -> str:
    """Name an option in a message. The command and the Python argument share the name."""
    return "--" + option.replace("_", "-")


def quoted(names: Sequence[object], limit: int = 8) -> str:
    """List names for a message."""
    shown = ", ".join(repr(str(name)[:60]) for name in names[:limit])
    return shown + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'s' * int(number != 1)}"


def note(text: str) -> None:
    """Tell the user of something that was assumed or left out."""
    LOGGER.warning("%s", text)
