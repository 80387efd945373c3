"""A Keras model as a chain that gives its numbers, at padded steps too."""

from collections.abc import Mapping, Sequence

import numpy as np

from twogate.core.branches import Sum, output_shape_of
from twogate.core.chain import Chain, Stateful
from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.recurrent import Recurrent
from twogate.core.stages import (
    FUNCTIONS,
    Activation,
    Dense,
    Embedding,
    Merge,
    Scale,
    SignalShape,
    Stage,
)
from twogate.core.time_stages import Flatten, Flip, Last, Pool, Recurrence, TimeStage
from twogate.errors import ConversionError
from twogate.formats.contents import STATEFUL_ADVICE
from twogate.formats.keras.cells import Version, function_name
from twogate.formats.keras.graph import MASK_OPERATIONS, Graph, call_of
from twogate.formats.keras.tree import MODELS, Node, checked_weights

MERGE_MODES = {"sum": "sum", "mul": "product", "ave": "mean"}
_MOST_VISITS = 10_000
_IDLE_AT_INFERENCE = (
    "InputLayer",
    "Identity",
    "Dropout",
    "SpatialDropout1D",
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "ActivityRegularization",
)
_PER_STEP = (
    "Dense",
    "Activation",
    "Softmax",
    "ReLU",
    "LeakyReLU",
    "ELU",
    "BatchNormalization",
    "Normalization",
)
_ACROSS_STEPS = ("GlobalAveragePooling1D", "GlobalMaxPooling1D", "Flatten", "Flip")
_OTHERS = ("Embedding", "Masking", "TimeDistributed", "Add", *MASK_OPERATIONS)
_KNOWN = {*MODELS, *_IDLE_AT_INFERENCE, *_PER_STEP, *_ACROSS_STEPS, *_OTHERS}


def _in_the_way(node: Node, detail: str = "") -> ConversionError:
    return ConversionError(f"a chain has no stage for its {node.kind} layer {node.name}{detail}")


class ChainBuilder:
    """Follows the model from its input, keeping track of the shape and of Keras's mask."""

    def __init__(
        self, layers: Mapping[int, list[Recurrent]], version: Version, notes: list[str]
    ) -> None:
        self._layers, self._version, self._notes = layers, version, notes
        self._stages: list[Stage] = []
        self._signal_shape = SignalShape(None)
        self._shape: Sequence[int | None] | None = None  # of the model's input
        self._names: set[str] = set()  # what the graphs call the current tensor
        self._mask: tuple[set[str], float] | None = None  # the tensor compared, and with what
        self._mask_attached = False  # Keras's layers hand a mask on; its operations do not
        self._mask_dropped = False  # by Keras 3.16.0, at an earlier layer
        self._differs_from_3_16 = False
        self._stateful: list[Recurrent] = []
        self._visits = 0

    def build(self, model: Node) -> Chain:
        self._check_kinds(model)
        self._add_node(model)
        chain = Chain(_without_unseen_holds(self._stages))
        if self._shape and len(self._shape) != 3 - chain.takes_tokens:
            raise ConversionError(f"its input has shape {tuple(self._shape)}, not a sequence's")
        if self._differs_from_3_16 and self._version.drops_masks:
            self._notes.append(
                "padding is skipped in every layer, as Keras documents; Keras 3.16.0 itself "
                "drops the mask after a recurrent or TimeDistributed layer, and so differs on "
                "padded rows"
            )
        chain._steps = self._shape[1] if self._shape else None
        if places := [at for at, layer in enumerate(chain.layers) if layer in self._stateful]:
            chain._stateful = Stateful((self._shape or [1])[0] or 1, tuple(places))
            if len(places) < len(chain.layers):
                self._notes.append(
                    "a stream, --stateful and C carry the state of every recurrent layer, where "
                    "Keras starts those that are not stateful afresh at each call"
                )
        return chain

    def _check_kinds(self, node: Node) -> None:
        """A setting counts as read only if a graph's translation takes it too."""
        from twogate.formats.keras.translation.settings import function_for, unread

        recurrent = id(node) in self._layers and node.config
        known = node.kind in _KNOWN and (node.kind not in MODELS or "layers" in node.config)
        if not (recurrent or known):
            raise _in_the_way(node)
        if function_for(node) and (setting := next(unread(node, self._version), None)):
            raise _in_the_way(node, f" with {setting}")
        for child in () if recurrent else node.children:
            self._check_kinds(child)

    def _add(self, *stages: Stage) -> None:
        for stage in stages:
            if isinstance(stage, Embedding) and not self._stages:
                self._signal_shape = stage.output_shape(self._signal_shape)
            else:
                self._signal_shape = output_shape_of([stage], self._signal_shape)
            last = self._stages[-1] if self._stages else None
            if isinstance(stage, Flip) and isinstance(last, Flip):
                self._stages.pop()
            else:
                self._stages.append(stage)
            self._names = set()
        if not self._signal_shape.sequence:
            self._mask = None

    def _add_node(self, node: Node, passed_mask: bool = False) -> None:
        config, kind = node.config, node.kind
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        if shape and not self._stages and self._shape is None:
            self._shape = shape
            self._signal_shape = SignalShape(shape[2] if len(shape) == 3 else None)
        if id(node) in self._layers or kind == "GlobalAveragePooling1D":
            if self._mask and not (self._mask_attached or passed_mask):
                raise _in_the_way(node, ", which an earlier operation has cut off from the mask")
            self._differs_from_3_16 |= bool(self._mask and self._mask_dropped and not passed_mask)
        self._mask_dropped |= bool(
            self._mask and (id(node) in self._layers or kind == "TimeDistributed")
        )
        self._visits += 1
        if self._visits > _MOST_VISITS:  # branches that cross are unfolded, and so multiply
            raise ConversionError(f"it unfolds to over {_MOST_VISITS:,} stages")
        if id(node) in self._layers:
            self._add_recurrent(node)
        elif kind == "Sequential":
            for child in node.children:
                self._add_node(child)
        elif kind in MODELS:
            graph = Graph(node)
            self._add_path(graph, graph.path(graph.output))
        elif kind == "TimeDistributed":
            if any(
                n.kind not in (*_PER_STEP, *_IDLE_AT_INFERENCE, *MODELS)
                for n in node.children[0].walk()
            ):
                raise _in_the_way(node, f", which wraps a {node.children[0].kind}")
            # The wrapped layer sees single steps, and no mask.
            mask, self._mask, self._signal_shape = (
                self._mask,
                None,
                self._signal_shape._replace(sequence=False),
            )
            self._shape = self._shape or ()
            self._add_node(node.children[0])
            self._mask, self._signal_shape = mask, self._signal_shape._replace(sequence=True)
        elif kind in ("Embedding", "Masking"):
            self._add_mask_maker(node)
        elif kind in _PER_STEP:
            if kind == "Normalization" and self._mask and self._version.number < (3,):
                self._add(Unmask())  # Keras 2's hands no mask on
                self._mask = None
            self._add(*self._per_step(node))
        elif kind in _ACROSS_STEPS:
            self._add(*self._across_steps(node))
        elif kind not in _IDLE_AT_INFERENCE:
            raise _in_the_way(node)

    def _add_path(self, graph: Graph, path: list[str]) -> None:
        for name in path:
            node = graph.nodes[name]
            mask = call_of(node).mask if node.calls else None
            if mask and node.kind != "Add":
                source, value = graph.mask_origin(mask) or ("", None)
                if not (self._mask and source in self._mask[0] and value == self._mask[1]):
                    raise _in_the_way(node, ", whose mask is not that of mask_zero or Masking")
            if node.kind == "Add":
                self._add_sum(node, graph)
            else:
                self._add_node(node, passed_mask=bool(mask))
            self._names.add(name)

    def _add_sum(self, node: Node, graph: Graph) -> None:
        before, form, mask, branches = self._stages, self._signal_shape, self._mask, []
        for path in graph.branches(node.name):
            self._stages, self._signal_shape, self._shape = [], form, self._shape or ()
            self._add_path(graph, path)
            if mask or any(isinstance(s, Masking | Embedding) for s in self._stages):
                raise _in_the_way(node, ", which joins masked or embedded sequences")
            branches.append(tuple(self._stages))
        self._stages, self._signal_shape = before, form
        if len({output_shape_of(branch, form) for branch in branches}) > 1:
            raise _in_the_way(node, ", which broadcasts")
        self._add(Sum(tuple(branches)))

    def _add_mask_maker(self, node: Node) -> None:
        if self._mask or (node.kind == "Embedding" and self._stages):
            raise _in_the_way(node, " at that place")
        names = self._names
        if node.kind == "Masking":
            value = node.config["mask_value"]
            if not isinstance(value, int | float) or not np.isfinite(value):
                raise _in_the_way(node, f" with mask_value={value}")
            self._add(Masking(value))
        else:
            value = 0 if node.config.get("mask_zero") else None
            (table,) = checked_weights(
                node, [(node.config["input_dim"], node.config["output_dim"])]
            )
            self._add(Embedding(table, mask_zero=value is not None))
        if value is not None:
            self._mask, self._mask_attached = (names, value), True

    def _add_recurrent(self, node: Node) -> None:
        layers = self._layers[id(node)]
        layer, both = layers[-1], node.kind == "Bidirectional"
        config = node.children[0].config if both else node.config
        mode = node.config.get("merge_mode", "concat")
        if both and not layer.bidirectional:
            raise _in_the_way(node, ", whose two directions differ")
        if mode != "concat" and mode not in MERGE_MODES:
            raise _in_the_way(node, f" with merge_mode={mode}")
        if config.get("time_major"):
            raise _in_the_way(node, " with time_major=True")
        if config.get("stateful"):
            self._stateful += layers
            self._notes.append(f"{node.name} is stateful: {STATEFUL_ADVICE}")
        self._add(*map(Recurrence, layers))
        last, sequences = Last.of(layer), config.get("return_sequences", False)
        zeros = config.get("zero_output_for_mask", False)
        if both:
            zeros = sequences and not self._version.standalone
        if not sequences:
            self._add(*([Unmask()] if self._mask and zeros else []), last)
        elif self._mask and not zeros:
            self._add(Hold(last.backward))
        if sequences and layer.reverse:
            self._add(Flip(with_mask=not self._mask))
        if mode != "concat":
            self._add(Merge(MERGE_MODES[mode], layer.hidden_size))

    def _across_steps(self, node: Node) -> list[Stage]:
        config = node.config
        if node.kind == "Flatten" and not self._signal_shape.sequence:
            return []
        if config.get("data_format") == "channels_first" or config.get("keepdims"):
            raise _in_the_way(node, " with channels first or keepdims")
        if node.kind == "Flip":
            if config["axis"] not in (1, [1]):
                raise _in_the_way(node, f" along axis {config['axis']}")
            self._mask_attached = False
            return [Flip(with_mask=not self._mask)]
        if node.kind == "GlobalAveragePooling1D":
            return [Pool("mean")]
        unmask: list[Stage] = [Unmask()] if self._mask else []  # these two ignore the mask
        if node.kind == "GlobalMaxPooling1D":
            return [*unmask, Pool("max")]
        steps = self._shape[1] if self._shape else None
        if not steps or not self._signal_shape.width:
            raise _in_the_way(node, " over a length that the file does not record")
        return [*unmask, Flatten(steps, self._signal_shape.width)]

    def _per_step(self, node: Node) -> list[Stage]:
        config, kind = node.config, node.kind
        last_axis = 1 + self._signal_shape.sequence
        if config.get("axis", -1) not in (-1, last_axis, [-1], [last_axis], (-1,), (last_axis,)):
            raise _in_the_way(node, f" along axis {config['axis']}")
        if kind == "Dense":
            shapes = [(None, config["units"]), (config["units"],)][: 1 + config["use_bias"]]
            kernel, *bias = checked_weights(node, shapes)
            return [Dense(kernel.T, *bias), *self._activation(node)]
        if kind == "Activation":
            return self._activation(node)
        if kind.endswith("Normalization"):
            return [_normalisation(node)]
        if kind == "Softmax" and not self._mask:  # given a mask, it would apply it to the features
            return [Activation("softmax")]
        if kind == "ELU" and config["alpha"] == 1:
            return [Activation("elu")]
        if "ReLU" in kind and config.get("max_value") is None and not config.get("threshold"):
            slope = config.get("negative_slope", config.get("alpha"))
            return [Activation("leaky_relu", slope) if slope else Activation("relu")]
        raise _in_the_way(node, " with these settings")

    def _activation(self, node: Node) -> list[Stage]:
        value = node.config["activation"]
        if isinstance(value, dict) and value.get("class_name") in ("ReLU", "LeakyReLU", "ELU"):
            return self._per_step(Node(value["class_name"], node.name, value["config"]))
        name = function_name(value)
        name = {"swish": "silu", "softmax_v2": "softmax"}.get(name, name)
        slopes = {"leaky_relu": 0.2, "hard_sigmoid": self._version.slope}
        if name == "linear":
            return []
        if name not in FUNCTIONS and name not in slopes:
            raise ConversionError(f"a chain has no stage for the activation {name} of {node.name}")
        return [Activation(name, slopes.get(name))]


def _normalisation(node: Node) -> Scale:
    config = node.config
    if node.kind == "Normalization":
        stated = [config.get("mean"), config.get("variance")]
        if config.get("invert") or not all(isinstance(v, list | None) for v in stated):
            raise _in_the_way(node, " with these settings")
        arrays = [array() for array in node.arrays[:2]] or stated
        mean, variance = (np.array(array, np.float32) for array in arrays)
        return Scale(mean, 1 / np.maximum(np.sqrt(variance), 1e-7), np.zeros_like(mean))
    if config.get("renorm"):
        raise _in_the_way(node, " with renorm=True")
    *learned, mean, variance = checked_weights(
        node, [(None,)] * (2 + config["scale"] + config["center"])
    )
    gamma = learned[0] if config["scale"] else 1
    beta = learned[-1] if config["center"] else np.zeros_like(mean)
    return Scale(mean, gamma / np.sqrt(variance + config["epsilon"]), beta)


def _without_unseen_holds(stages: list[Stage]) -> list[Stage]:
    """Drop each hold whose steps the next stage to look across time skips anyway."""
    kept: list[Stage] = []
    seen = True
    for stage in reversed(stages):
        if seen or not isinstance(stage, Hold):
            kept.append(stage)
        if isinstance(stage, TimeStage):
            seen = not isinstance(stage, Recurrence | Last | Pool)
    return kept[::-1]
