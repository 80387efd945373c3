"""A chain as a .keras file: a functional model of Keras's own layers."""

import io
import itertools
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.cell import DEFAULT_SLOPE
from twogate.core.chain import Chain
from twogate.core.layers import cell_of, weights_of
from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Dense, Embedding, Merge, Scale, SignalShape, Stage
from twogate.core.time_stages import Centre, Flatten, Flip, Last, Pool, Recurrence
from twogate.errors import ConversionError
from twogate.formats import rewrites
from twogate.formats.gates import to_keras_arrays
from twogate.formats.keras.chains import MERGE_MODES
from twogate.formats.keras.tree import group_names
from twogate.formats.safetensors.model_file import Json

_WRITTEN_AS = "3.10.0"  # the oldest release that twogate supports
_CLASSES = {"gru": "GRU", "lstm": "LSTM", "rnn": "SimpleRNN"}
_OPERATIONS = ("NotEqual", "Any", "Flip", "Take")


@dataclass(eq=False)
class _Layer:
    kind: str
    config: Json
    inputs: list["_Layer"]
    shape: list[int | None]  # of its output
    arrays: dict[str, list[Array]] = field(default_factory=dict)  # by path within the layer
    constants: Sequence[Any] = ()
    mask: "_Layer | None" = None
    depth: int = 0  # the longest way from it to the output


def _spec(kind: str, config: Json) -> Json:
    if kind in _OPERATIONS:
        module, registered = "keras.src.ops.numpy", kind
    else:
        module, registered = "keras.layers", None
    return {"module": module, "class_name": kind, "config": config, "registered_name": registered}


class _Model:
    """Each layer is handed its mask outright, since Keras 3.16.0 does not pass masks on."""

    def __init__(self, shape: list[int | None], dtype: str, stateful: Sequence[int]) -> None:
        config = {"batch_shape": shape, "dtype": dtype}
        self.layers = [_Layer("InputLayer", config, [], shape)]
        self.x = self.layers[0]
        self.mask: _Layer | None = None
        self.unmasked = False  # whether Keras may still attach a mask that the chain has dropped
        self.forks: set[_Layer] = set()  # the layers whose outputs feed several branches
        self._stateful = (place in stateful for place in itertools.count())  # layer by layer

    def add(
        self, kind: str, config: Json, form: SignalShape | None = None, **options: Any
    ) -> _Layer:
        shape = self.x.shape
        if form:
            shape = [*self.layers[0].shape[: 1 + form.sequence], form.width]
        self.x = _Layer(kind, config, options.pop("inputs", [self.x]), shape, **options)
        self.layers.append(self.x)
        return self.x

    @property
    def form(self) -> SignalShape:
        return SignalShape(self.x.shape[-1], len(self.x.shape) == 3)

    def add_stages(self, stages: Sequence[Stage]) -> None:
        pending = rewrites.unstacked(stages)
        while pending:
            stage = pending.pop(0)
            if isinstance(stage, Recurrence):
                self._add_recurrent(rewrites.with_default_slope(stage.layer), pending)
            else:
                self._add_stage(stage)

    def _add_stage(self, stage: Stage) -> None:
        form = stage.output_shape(self.form)
        match stage:
            case Embedding(weight, mask_zero):
                self._make_mask(0 if mask_zero else None)
                sizes = {"input_dim": len(weight), "output_dim": form.width}
                self.add("Embedding", sizes | {"mask_zero": mask_zero}, form, arrays={"": [weight]})
            case Masking(value) if not self.mask and not self.unmasked:
                self._make_mask(value)
                self.add("Masking", {"mask_value": value})
            case Dense(weight, bias):
                config = {
                    "units": len(weight),
                    "activation": "linear",
                    "use_bias": bias is not None,
                }
                arrays = [weight.T] if bias is None else [weight.T, bias]
                self.add("Dense", config, form, arrays={"": arrays})
            case Activation("leaky_relu", slope) if slope is not None and slope >= 0:
                self.add("LeakyReLU", {"negative_slope": slope})
            case Activation(function, slope) if function != "leaky_relu":
                if slope not in (None, DEFAULT_SLOPE):
                    self._add_affine(factor=np.full(form.width or 0, slope / DEFAULT_SLOPE))
                plain = self.x.kind == "Dense" and self.x.config["activation"] == "linear"
                if plain and self.x not in self.forks:
                    self.x.config["activation"] = function
                else:
                    self.add("Activation", {"activation": function})
            case Scale(centre, factor, offset):
                if centre.any():  # apart, since Keras would multiply before it subtracts
                    self._add_affine(offset=-centre)
                self._add_affine(factor, offset)
            case Sum(branches):
                self._add_sum(branches, form)
            case Unmask():
                self.mask, self.unmasked = None, self.unmasked or bool(self.mask)
            case Hold() if not self.mask:
                pass
            case Flip(with_mask) if not (with_mask and self.mask):
                self.add("Flip", {"axis": 1})
            case Pool("mean") if not self.unmasked:
                self.add("GlobalAveragePooling1D", {}, form, mask=self.mask)
            case Pool("max") if not self.mask:
                self.add("GlobalMaxPooling1D", {}, form)
            case Flatten() if not self.mask:
                self.add("Flatten", {}, form)
            case Last(0) if not self.mask:
                self.add("Take", {"axis": 1}, form, constants=[-1])
            case Centre(weight, level) if not self.mask:
                x = self.x
                self._add_stage(Last() if level == "last" else Pool("mean"))
                self._add_affine(factor=-weight)
                levels = self.add("Reshape", {"target_shape": [1, form.width]}, form)
                self.add("Add", {}, form, inputs=[x, levels])
            case _:
                where = " under a mask" if self.mask else " at that place"
                raise ConversionError(f"Keras has no layer for a {stage.kind} stage{where}")
        if not form.sequence:
            self.mask = None

    def _add_sum(self, branches: Sequence[Sequence[Stage]], form: SignalShape) -> None:
        x, mask, ends, masks = self.x, self.mask, [], []
        self.forks.add(x)
        for branch in branches:
            self.x, self.mask = x, mask
            self.add_stages(branch)
            ends.append(self.x)
            masks.append(self.mask)
        self.mask = masks[0]
        if len(ends) > 1:
            self.add("Add", {}, form, inputs=ends)

    def _make_mask(self, value: float | None) -> None:
        if value is not None:
            x = self.x
            self.mask = self.add("NotEqual", {}, constants=[value])
            if len(x.shape) == 3:
                self.mask = self.add("Any", {"axis": -1})
                self.mask.shape = x.shape[:2]
            self.x = x

    def _add_affine(self, factor: Array | float = 1, offset: Array | float = 0) -> None:
        zeros = np.zeros(self.form.width or 0)
        arrays = [zeros + factor, zeros + offset, zeros, zeros + 1]
        config = {"axis": -1, "epsilon": 0.0, "center": True, "scale": True, "trainable": False}
        self.add("BatchNormalization", config, arrays={"": arrays})

    def _add_recurrent(self, layer: Recurrent, pending: list[Stage]) -> None:
        """Add a layer, taking from `pending` the stages that are options of it in Keras."""
        if self.unmasked:
            raise ConversionError("Keras cannot drop a mask ahead of a recurrent layer")

        def take(kind: type[Stage], **fields: object) -> Any:
            ahead = pending[0] if pending else None
            if isinstance(ahead, kind) and all(getattr(ahead, k) == v for k, v in fields.items()):
                return pending.pop(0)
            return None

        cell, backward = cell_of(layer), Last.of(layer).backward
        sequences = not take(Last, backward=backward)
        held = sequences and not layer.bidirectional and take(Hold, backward=backward)
        config = {
            "units": layer.hidden_size,
            "activation": cell.activation,
            "use_bias": layer.bias,
            "return_sequences": sequences,
            "go_backwards": cell.reverse,
            "zero_output_for_mask": sequences and not held,
        }
        if next(self._stateful):
            config["stateful"] = True
        if cell.kind != "rnn":
            config["recurrent_activation"] = cell.gate_activation
        if cell.kind == "gru":
            config["reset_after"] = cell.reset_after
        kind, form = _CLASSES[cell.kind], SignalShape(layer.output_size, sequences)
        arrays = [
            to_keras_arrays(cell.kind, cell.reset_after, weights)[: 2 + layer.bias]
            for weights in weights_of(layer)[0]
        ]
        paths = ["cell"]
        if layer.bidirectional:
            merge = take(Merge)
            modes = {ours: theirs for theirs, ours in MERGE_MODES.items()}
            inner = _spec(kind, config | {"name": cell.kind})
            config = {"layer": inner, "merge_mode": modes[merge.mode] if merge else "concat"}
            kind, paths = "Bidirectional", ["forward_layer/cell", "backward_layer/cell"]
            form = merge.output_shape(form) if merge else form
        self.add(kind, config, form, arrays=dict(zip(paths, arrays, strict=True)), mask=self.mask)
        if not sequences:
            self.mask = None
        elif cell.reverse and not take(Flip, with_mask=not self.mask):
            self.add("Flip", {"axis": 1})  # Keras leaves the outputs in the order it made them

    def in_keras_order(self) -> list[_Layer]:
        """The layers that lead to the output, deepest first: the order that names their weights."""
        used = {self.x}
        for layer in reversed(self.layers):
            for source in filter(None, [*layer.inputs, layer.mask] if layer in used else []):
                source.depth = max(source.depth, layer.depth + 1)
                used.add(source)
        return sorted(filter(used.__contains__, self.layers), key=lambda layer: -layer.depth)


def to_bytes(chain: Chain) -> bytes:
    if rewrites.needs_float64(chain):
        raise ConversionError("it scales its data in float64, and Keras would do so in float32")
    batch, stateful = chain._stateful or (None, ())
    if chain.takes_tokens:
        model = _Model([batch, chain.window], "int32", stateful)
    else:
        model = _Model([batch, chain.window, chain.input_size], "float32", stateful)
    model.add_stages(chain.stages)
    layers = model.in_keras_order()
    names = dict(zip(layers, group_names([layer.kind for layer in layers]), strict=True))

    def tensor(layer: _Layer) -> Json:
        dtype = (
            "bool" if layer.kind in ("NotEqual", "Any") else layer.config.get("dtype", "float32")
        )
        config = {"shape": layer.shape, "dtype": dtype, "keras_history": [names[layer], 0, 0]}
        return {"class_name": "__keras_tensor__", "config": config}

    def entry(layer: _Layer) -> Json:
        inputs = list(map(tensor, layer.inputs))
        call = {
            "args": [inputs] if layer.kind == "Add" else [*inputs, *layer.constants],
            "kwargs": {"mask": tensor(layer.mask)} if layer.mask else {},
        }
        named = {"name": names[layer]}
        calls = {"inbound_nodes": [call] if inputs else []}
        config = layer.config if layer.kind in _OPERATIONS else named | layer.config
        return _spec(layer.kind, config) | named | calls

    config = {
        "name": "model",
        "layers": list(map(entry, layers)),
        "input_layers": [names[layers[0]], 0, 0],
        "output_layers": [names[model.x], 0, 0],
    }
    spec = {"module": "keras.src.models.functional", "class_name": "Functional", "config": config}
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        file.create_group("vars")
        for layer in layers:
            if layer.kind in _OPERATIONS:
                continue
            for path in ("", *filter(None, layer.arrays)):
                group = file.require_group(f"layers/{names[layer]}/{path}/vars")
                for index, array in enumerate(layer.arrays.get(path, ())):
                    group[str(index)] = array.astype(np.float32)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": _WRITTEN_AS}))
        archive.writestr("config.json", json.dumps(spec | {"registered_name": "Functional"}))
        archive.writestr("model.weights.h5", weights.getvalue())
    return content.getvalue()
