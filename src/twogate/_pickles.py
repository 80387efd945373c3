"""Keeps pickles loading after the classes that they name have been moved or renamed.

When you move or rename a class that a released pickle names, add a line to `MOVED`. The old module
need not exist any more. If the class's attributes changed too, give it a `__setstate__`, or point
the line at a class that has one.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The name in released pickles, and today's. Both are relative to the package.
MOVED: dict[str, str] = {
    "core.stages.Form": "core.stages.SignalShape",
    "core.trace.Origin": "core.trace.TracedCall",
    "data.encoding.Category": "data.series.features.CategoricalFeature",
    "data.encoding.Encoding": "data.series.features.FeatureEncoding",
    "data.encoding.Measurement": "data.series.features.NumericFeature",
    "data.encoding.Wave": "data.series.features.FourierTerm",
    "data.pairs.Layout": "data.text.pairs.Layout",
    "data.sequences.Channel": "data.series.features.NumericColumn",
    "data.sequences.Choice": "data.series.features.CategoricalColumn",
    "data.spacing.Spacing": "data.tables.spacing.Spacing",
    "data.vocabulary.Vocabulary": "data.text.vocabulary.Vocabulary",
    "tasks.classify.signals.Signals": "tasks.supervised.signals.Signals",
    "tasks.classify.texts.Texts": "tasks.supervised.texts.Texts",
    "tasks.forecast.extremes.Extremes": "tasks.ranges.ValueRange",
    "tasks.forecast.seen.Seen": "tasks.forecast.coverage.TrainingCoverage",
    "tasks.forecast.seen.Span": "tasks.forecast.coverage.Span",
    "tasks.translate.model.Reach": "tasks.translate.model.LengthLimits",
    "tasks.translate.network.Network": "tasks.translate.network.EncoderDecoder",
    "training.team.TeamError": "training.distributed.RankError",
}


def load_model(content: bytes) -> Any:
    """Pickles of trained tasks name this function, so it never moves. It takes a model file."""
    return importlib.import_module("twogate.tasks").from_bytes(content)


class _Importer:
    """Imports each old module, as an empty one if it is gone, and adds its moved names."""

    def __init__(self, loader: Any = None) -> None:
        self._loader = loader

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if not any(f"twogate.{old}".startswith(f"{name}.") for old in MOVED):
            return None
        specs = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec: Any = next(filter(None, specs), None) or ModuleSpec(name, None, is_package=True)
        spec.loader = _Importer(spec.loader)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def moved(name: str) -> object:
            if not (new := MOVED.get(f"{module.__name__}.{name}".removeprefix("twogate."))):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            place, _, new_name = new.rpartition(".")
            return getattr(importlib.import_module(f"twogate.{place}"), new_name)

        vars(module)["__getattr__"] = moved
        if self._loader:
            self._loader.exec_module(module)

    def __getattr__(self, name: str) -> Any:  # such as get_source, for tracebacks
        return getattr(vars(self).get("_loader"), name)


sys.meta_path.insert(0, _Importer())
