"""What `twogate show` and `twogate convert` do."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twogate._files import StrPath, check_outputs
from twogate.api import models, origins
from twogate.api.quantize import checked_precision, precision_of, quantized
from twogate.api.rounding_cost import sample_and_data
from twogate.api.whole import Constants, Shapes, States, whole
from twogate.core.layers import cell_of
from twogate.errors import ConversionError, InputError
from twogate.formats.contents import LOGGER, STATEFUL_ADVICE, Found, Settings
from twogate.formats.report import Noted, Quantized, Report
from twogate.formats.safetensors import model_file
from twogate.formats.shards import shards_of
from twogate.formats.targets import target_of
from twogate.graph.model import STATES_NOTE, Graph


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
    quantize: str | None = None,
    **options: Any,
) -> Report:
    """Load a model and save it with `options`. Notes go into the report instead of the log."""
    notes: list[str] = []
    if quantize is not None:
        _check_quantize(quantize, destination, options)

    def divert(record: logging.LogRecord) -> bool:
        note = record.getMessage()
        in_report = STATES_NOTE in note and target_of(destination) == "C"
        if STATEFUL_ADVICE not in note and not in_report:  # the writer has its own
            notes.append(note)
        return False

    LOGGER.addFilter(divert)
    try:
        file = origins.File.at(source, names, settings or {})
        contents = models.read_contents(source, names, settings or {})
        if layer is None and isinstance(contents.model, model_file.StoredTask):
            options["shapes"], shapes = shapes, None
        model = models.loaded(source, contents, layer, shapes, constants, states)
        file.gave(model, contents, layer)
        check_outputs([destination], [source, *shards_of(Path(source)), *options.values()])
        if quantize is None:
            return Noted(models.save(model, destination, check=check, **options), notes)
        given = (options.pop(name, None) for name in ("sample", "data"))
        sample, data = sample_and_data(model, *given)
        model, loss = quantized(model, quantize, sample, data)
        if target_of(destination) == "C":
            options["sample"] = sample  # for its check
        saved = models.save(model, destination, check=check, **options)
        return Noted(Quantized(saved, loss), notes)
    finally:
        LOGGER.removeFilter(divert)


def _check_quantize(precision: str, destination: StrPath, options: Mapping[str, Any]) -> None:
    """Refuse at once what would fail only after the loss has been measured."""
    checked_precision(precision)
    if options.get("int8"):
        raise InputError(
            "Choose --quantize or --int8. --quantize int8 rounds the weights and the products' "
            "inputs, for speed; --int8 rounds only the weights of a C export."
        )
    if (target := target_of(destination)) not in ("twogate", "C") and precision != "float16":
        raise ConversionError(
            f"{target} would not round each product's input to {precision}, so it would give other "
            "numbers. Write .safetensors or .c, or leave out --quantize."
        )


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
        return found | {
            "model": None,
            "obstacle": str(error).rstrip("."),
            "notes": [],
            "precision": None,
        }
    text = (
        f"a trained {model.task} model" if isinstance(model, model_file.StoredTask) else repr(model)
    )
    found |= {"model": text, "obstacle": None, "notes": notes, "precision": precision_of(model)}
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
