"""Where each model in memory was read from, so that saving it can check it against its source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from twogate._files import StrPath
from twogate.core.chain import Chain
from twogate.errors import ConversionError, TwogateError
from twogate.formats import originals, reading
from twogate.formats.checks import Check, SourceCheck
from twogate.formats.contents import Contents, Settings
from twogate.formats.rewrites import Network
from twogate.graph.model import Graph


@dataclass(frozen=True)
class _Origin:
    compare: Callable[[Any], Check]  # takes the model, which this must not keep alive
    unsettled: bool = False
    quantized: bool = False


_ORIGINS: WeakKeyDictionary[Any, _Origin] = WeakKeyDictionary()


@dataclass(frozen=True)
class File:
    """A file, and how it was read. A check reads it again, so that no model holds all of it."""

    path: Path
    names: Mapping[str, str]
    settings: Settings
    stamp: tuple[int, int] | None

    @classmethod
    def at(cls, path: StrPath, names: Mapping[str, str] | None, settings: Settings) -> "File":
        return cls(Path(path).absolute(), dict(names or {}), settings, _stamp(Path(path)))

    def gave(self, model: Any, contents: Contents, layer: str | None) -> None:
        """Record that `model` is the whole of this file, or the layer of that name."""
        if not contents.ours:
            read = contents.layers.values() if layer is None else [contents.layers[layer]]
            unsettled = any(found.unsettled for found in read)
            _ORIGINS[model] = _Origin(partial(self._compare, layer), unsettled)

    def _compare(self, layer: str | None, model: Any) -> Check:
        try:
            if _stamp(self.path) != self.stamp:
                return Check(None, reason=f"{self.path.name} has changed since it was loaded")
            contents = reading.read(self.path, self.names, self.settings)
        except TwogateError as error:
            return Check(None, reason=str(error).rstrip("."))
        if layer is not None:
            start = contents.layers[layer].original
        else:
            start = partial(contents.original, model) if contents.original else None
        if start is None:
            return Check(None, reason=f"twogate has no runtime for this {contents.format} model")
        try:
            check = originals.compare(model, start)
            for found in contents.layers.values() if check.steps == 1 else ():
                if found.original:  # one step from zero leaves the recurrent weights unused
                    originals.compare(found.layer, found.original)
            return check
        except ConversionError as error:
            raise ConversionError(
                f"Cannot convert {self.path.name} exactly: {error}. Nothing was written. "
                "--no-check (in Python, check=False) writes twogate's reading all the same."
            ) from error


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def compared(model: Any, check: Check) -> None:
    """Record how a model compared with the live object that it was just read from."""
    _ORIGINS[model] = _Origin(lambda _: check)


def quantized_from(model: Any, original: Any) -> None:
    if isinstance(original, Network | Graph) and (origin := _ORIGINS.get(original)):
        _ORIGINS[model] = replace(
            origin, compare=lambda _: origin.compare(original), quantized=True
        )


def check_source(model: Any) -> SourceCheck:
    """Raise ConversionError if `model` was read from a source that gives other numbers."""
    model = getattr(model, "_plain", model)  # of a compiled one
    if not isinstance(model, Network | Graph):
        return SourceCheck()
    origin = _ORIGINS.get(model)
    parts = [origin, *map(_ORIGINS.get, model.layers if isinstance(model, Chain) else ())]
    if any(part and part.unsettled for part in parts):
        return SourceCheck(
            Check(None, reason="it does not record all of its settings"), unsettled=True
        )
    return (
        SourceCheck(origin.compare(model), quantized=origin.quantized) if origin else SourceCheck()
    )
