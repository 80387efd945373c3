"""What `twogate show` and `twogate convert` do."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twogate._files import StrPath
from twogate.api import models
from twogate.api.whole import Constants, Shapes, States, whole
from twogate.core.layers import cell_of
from twogate.errors import ConversionError, InputError
from twogate.formats import native
from twogate.formats.contents import LOGGER, Found, Settings
from twogate.formats.report import Noted, Report
from twogate.graph.model import Graph


def convert(
    source: StrPath,
    destination: StrPath,
    *,
    layer: str | None = None,
    names: Mapping[str, str] | None = None,
    settings: Settings | None = None,
    check: bool = True,
    shapes: Shapes = None,
    constants: Constants = None,
    states: States = None,
    **options: Any,
) -> Report:
    """Load a model and save it with `options`. Notes go into the report instead of the log."""
    notes: list[str] = []

    def divert(record: logging.LogRecord) -> bool:
        notes.append(record.getMessage())
        return False

    LOGGER.addFilter(divert)
    try:
        contents = models.read_contents(source, names, settings or {})
        if layer is None and isinstance(contents.model, native.StoredTask):
            options["shapes"], shapes = shapes, None
        model = models.loaded(source, contents, layer, shapes, constants, states)
        if Path(destination).exists() and Path(destination).samefile(source):
            raise InputError(f"{destination} is the source itself. Choose another name.")
        return Noted(models.save(model, destination, check=check, **options), notes)
    finally:
        LOGGER.removeFilter(divert)


def describe(
    path: StrPath,
    names: Mapping[str, str] | None = None,
    settings: Settings | None = None,
    shapes: Shapes = None,
    constants: Constants = None,
    states: States = None,
) -> dict[str, Any]:
    """A file's recurrent layers, and whether and how it loads whole, as JSON values."""
    contents = models.read_contents(path, names, settings or {})
    found: dict[str, Any] = {
        "format": contents.format,
        "layers": [_describe_layer(name, found) for name, found in contents.layers.items()],
        "refused": contents.refused,
    }
    try:
        model, notes = whole(path, contents, shapes, constants, states)
    except ConversionError as error:
        if not contents.layers:
            raise models.not_whole(path, contents, str(error)) from error
        return found | {"model": None, "obstacle": str(error).rstrip("."), "notes": []}
    text = f"a trained {model.task} model" if isinstance(model, native.StoredTask) else repr(model)
    found |= {"model": text, "obstacle": None, "notes": notes}
    if isinstance(model, Graph):
        found |= {"inputs": model.inputs, "outputs": model.outputs, "states": model.states}
        found["notes"] = model._notes(with_states=False) + model._size_notes()
        if switches := model._tracer.switches:
            flags = " ".join(f"--constant {name}=VALUE" for name in switches)
            found["notes"].append(f"to compile or export it, pass {flags}")
    return found


def _describe_layer(name: str, found: Found) -> dict[str, Any]:
    layer, cell = found.layer, cell_of(found.layer)
    one_way = "reverse" if cell.reverse else "forward"
    return {
        "name": name,
        "cell": cell.kind,
        "input_size": layer.input_size,
        "hidden_size": layer.hidden_size,
        "output_size": layer.output_size,
        "num_layers": layer.num_layers,
        "direction": "bidirectional" if layer.bidirectional else one_way,
        "convention": found.convention,
        "reset_after": cell.reset_after if "reset_after" in cell.spec.options else None,
        "activation": cell.activation,
        "gate_activation": cell.gate_activation if cell.spec.keep_gate else None,
        "gate_slope": cell.gate_slope,
        "layer_norm": cell.layer_norm,
        "parameters": found.parameters,
        "notes": list(found.notes),
    }
