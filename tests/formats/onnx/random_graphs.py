"""Seeded random ONNX graphs of everyday operators, in awkward shapes."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SIZES = (1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 13, 16, 17, 33)
MOST = 6000  # elements in a tensor


def random_graph(seed):
    """A model of opset 19 or 20, and its inputs by name. All inputs and outputs are float32.

    Values stay of the order of 1, and every operator is continuous, so that two correct runtimes
    agree to rounding.
    """
    graph = _Graph(seed)
    for _ in range(graph.pick(1, 1, 2, 3)):
        graph.input([graph.pick(*SIZES[:11]) for _ in range(graph.pick(2, 3, 3, 4))])
    wanted = graph.integer(4, 14)
    while len(graph.made) < wanted:
        x = graph.pick(*list(graph.shapes)[-3:]) if graph.chance(0.8) else graph.pick(*graph.shapes)
        if math.prod(graph.shapes[x]) > MOST:
            graph.reduce(x)
        else:
            graph.pick(*graph.makers)(x)
    used = {name for node in graph.nodes for name in node.input}
    outputs = [name for name in graph.made if name not in used or graph.chance(0.1)]
    values = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, graph.shapes[n]) for n in names]
        for names in (graph.inputs, outputs)
    ]
    proto = helper.make_graph(graph.nodes, f"random_{seed}", *values, graph.constants)
    opsets = [helper.make_opsetid("", 19 + any(n.op_type == "Gelu" for n in graph.nodes))]
    return helper.make_model(proto, opset_imports=opsets, ir_version=9), graph.inputs


class _Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.shapes, self.made = [], [], {}, {}, []
        self.makers = (
            *(self.transpose, self.reshape, self.slice, self.concat, self.pad, self.gather),
            *(self.tile, self.scatter, self.resize, self.unary, self.unary, self.binary),
            *(self.binary, self.conv, self.conv, self.conv, self.conv_transpose, self.pool),
            *(self.dense, self.dense, self.attend, self.reduce, self.softmax, self.norm),
            *(self.recurrent, self.recurrent, self.cumsum, self.scan),
        )

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.random.normal(size=shape).astype(np.float32)
        self.shapes[name] = tuple(shape)
        return name

    def constant(self, value, dtype=np.int64):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weights(self, shape, fan=1, mean=0):
        return self.constant(self.random.normal(mean, fan**-0.5, shape), np.float32)

    def add(self, kind, inputs, *shapes, **attributes):
        names = [f"t{len(self.nodes)}_{at}" for at in range(len(shapes))]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        self.shapes |= {n: tuple(map(int, shape)) for n, shape in zip(names, shapes, strict=True)}
        self.made += names
        return names[0]

    def axis_of(self, x):
        return list(self.shapes[x]), self.integer(0, len(self.shapes[x]) - 1)

    def ranked(self, x, *ranks):
        return x if len(self.shapes[x]) in ranks else self.reshape(x, self.pick(*ranks))

    def transpose(self, x):
        order = self.random.permutation(len(self.shapes[x])).tolist()
        self.add("Transpose", [x], [self.shapes[x][axis] for axis in order], perm=order)

    def reshape(self, x, rank=None):
        left, shape = math.prod(self.shapes[x]), []
        for _ in range((rank or self.integer(1, 4)) - 1):
            shape.append(self.pick(*(n for n in range(1, 40) if left % n == 0)))
            left //= shape[-1]
        return self.add("Reshape", [x, self.constant([*shape, -1])], [*shape, left])

    def slice(self, x):
        shape, axis = self.axis_of(x)
        start, step = self.integer(0, shape[axis] - 1), self.pick(1, 1, 2, 3, -1, -2)
        end = self.integer(start + 1, shape[axis] + 2) if step > 0 else -(2**40)
        shape[axis] = len(range(shape[axis])[start:end:step])
        self.add("Slice", [x, *(self.constant([n]) for n in (start, end, axis, step))], shape)

    def concat(self, x):
        shape, axis = self.axis_of(x)
        rest = shape[:axis], shape[axis + 1 :]
        fitting = [
            name
            for name, other in self.shapes.items()
            if len(other) == len(shape) and (list(other[:axis]), list(other[axis + 1 :])) == rest
        ]
        parts = [x, *(self.pick(*fitting) for _ in range(self.integer(1, 2)))]
        shape[axis] = sum(self.shapes[part][axis] for part in parts)
        self.add("Concat", parts, shape, axis=axis)

    def pad(self, x):
        shape, axis = self.axis_of(x)
        mode = self.pick("constant", "reflect", "edge")
        widths = [self.integer(0, min(3, shape[axis] - (mode == "reflect"))) for _ in range(2)]
        shape[axis] += sum(widths)
        fill = self.constant(self.pick(0, 0.5), np.float32)
        self.add("Pad", [x, self.constant(widths), fill, self.constant([axis])], shape, mode=mode)

    def gather(self, x):
        shape, axis = self.axis_of(x)
        size = self.pick((), (1,), (3,), (21,)) if len(shape) > 1 else (4,)
        indices = self.constant(self.random.integers(-shape[axis], shape[axis], size))
        self.add("Gather", [x, indices], [*shape[:axis], *size, *shape[axis + 1 :]], axis=axis)

    def tile(self, x):
        shape, axis = self.axis_of(x)
        times = [self.integer(2, 3) if at == axis else 1 for at in range(len(shape))]
        self.add("Tile", [x, self.constant(times)], np.multiply(shape, times))

    def scatter(self, x):
        shape = self.shapes[x]
        count = self.integer(1, shape[0])
        rows = np.arange(count) + self.integer(0, shape[0] - count)
        rows = rows if self.chance(0.7) else self.random.permutation(shape[0])[:count]
        part = self.add(
            "Slice", [x, self.constant([0]), self.constant([count])], (count, *shape[1:])
        )
        part = self.add("Tanh", [part], self.shapes[part])
        self.add("ScatterND", [x, self.constant(rows[:, None]), part], shape)

    def resize(self, x):
        x = self.ranked(x, 4)
        scales = [1, 1, self.pick(1, 2), self.pick(2, 3)]
        inputs = [x, "", self.constant(scales, np.float32)]
        mode = self.pick("nearest", "linear")
        self.add("Resize", inputs, np.multiply(self.shapes[x], scales), mode=mode)

    def unary(self, x):
        kind = self.pick(
            *("Relu", "Tanh", "Sigmoid", "LeakyRelu", "Elu", "Softplus", "HardSigmoid", "Gelu"),
            *("Abs", "Neg", "Erf", "Sin", "Atan", "Softsign", "HardSwish", "Selu", "Identity"),
        )
        self.add(kind, [x], self.shapes[x])

    def binary(self, x):
        shape = self.shapes[x]
        kind = self.pick("Add", "Add", "Sub", "Mul", "Max", "Min", "PRelu", "Div")
        narrow = [n if self.chance() else 1 for n in shape[self.integer(0, len(shape)) :]]
        if kind == "Div":
            other = self.constant(self.random.uniform(1, 2, narrow), np.float32)
        elif self.chance(0.4):
            other = self.weights(narrow)
        else:
            fitting = [
                name
                for name, sizes in self.shapes.items()
                if len(sizes) <= len(shape)
                and all(a in (1, b) for a, b in zip(sizes[::-1], shape[::-1], strict=False))
            ]
            other = self.pick(*fitting)
            if kind in ("Mul", "PRelu"):
                other = self.add("Sigmoid", [other], self.shapes[other])
        swap = kind not in ("PRelu", "Div") and self.chance()
        self.add(kind, [other, x] if swap else [x, other], shape)

    def _kernel(self, x, pooling=False):
        """Attributes, and the output's sizes."""
        attributes = {"kernel_shape": [], "strides": [], "dilations": []}
        before, after, places = [], [], []
        for size in self.shapes[x][2:]:
            taps, step = self.pick(1, 2, 3, 3, 5), self.pick(1, 1, 2, 3)
            taps, dilation = (min(taps, size), 1) if pooling else (taps, self.pick(1, 1, 2))
            span = (taps - 1) * dilation + 1
            before.append(self.integer(0, span - 1))
            after.append(max(self.integer(0, span - 1), span - size - before[-1]))
            places.append((before[-1] + size + after[-1] - span) // step + 1)
            for values, value in zip(attributes.values(), (taps, step, dilation), strict=True):
                values.append(value)
        return attributes | {"pads": before + after}, places

    def _groups(self, channels):
        groups = self.pick(1, 1, channels, *(n for n in (2, 3) if channels % n == 0))
        return groups, self.pick(*(SIZES if groups == 1 else (1, 1, 2, 5)))

    def conv(self, x):
        x = self.ranked(x, 3, 4)
        (batch, channels, *_), (attributes, places) = self.shapes[x], self._kernel(x)
        groups, each = self._groups(channels)
        depth = (channels // groups, *attributes["kernel_shape"])
        inputs = [x, self.weights((groups * each, *depth), math.prod(depth))]
        inputs += [self.weights([groups * each])] * self.chance(0.7)
        self.add("Conv", inputs, (batch, groups * each, *places), group=groups, **attributes)

    def conv_transpose(self, x):
        x = self.ranked(x, 3, 4)
        (batch, channels, *sizes), (attributes, _) = self.shapes[x], self._kernel(x)
        (groups, each), (kernel, strides, dilations, _) = (
            self._groups(channels),
            attributes.values(),
        )
        extra = [self.integer(0, step - 1) for step in strides]
        full = (np.array(sizes) - 1) * strides + (np.array(kernel) - 1) * dilations + 1 + extra
        pads = [self.integer(0, min(2, (size - 1) // 2)) for size in [*full, *full]]
        attributes |= {"pads": pads, "output_padding": extra, "group": groups}
        places = full - pads[: len(sizes)] - pads[len(sizes) :]
        weight = self.weights((channels, each, *kernel), channels // groups * math.prod(kernel))
        inputs = [x, weight, self.weights([groups * each])]
        self.add("ConvTranspose", inputs, (batch, groups * each, *places), **attributes)

    def pool(self, x):
        x = self.ranked(x, 3, 4)
        attributes, places = self._kernel(x, pooling=True)
        kind = self.pick("MaxPool", "AveragePool")
        attributes |= {"count_include_pad": self.integer(0, 1)} if kind == "AveragePool" else {}
        self.add(kind, [x], (*self.shapes[x][:2], *places), **attributes)

    def dense(self, x):
        shape, size = self.shapes[x], self.pick(*SIZES)
        if len(shape) == 2 and self.chance():
            inputs = [x, self.weights((size, shape[1]), shape[1]), self.weights([size])]
            self.add("Gemm", inputs, (shape[0], size), transB=1)
        elif len(shape) > 1 and self.chance(0.3):
            weight = self.weights((size, shape[-2]), shape[-2])
            self.add("MatMul", [weight, x], (*shape[:-2], size, shape[-1]))
        else:
            self.add("MatMul", [x, self.weights((shape[-1], size), shape[-1])], (*shape[:-1], size))

    def attend(self, x):
        x = self.ranked(x, 2, 3, 4)
        *batch, steps, width = shape = self.shapes[x]
        if steps <= 40:
            scale = self.constant(1 / width, np.float32)
            keys = self.add("Mul", [self.add("Tanh", [x], shape), scale], shape)
            square = (*batch, steps, steps)
            scores = self.add("Einsum", [x, keys], square, equation="...id,...jd->...ij")
            self.add("MatMul", [self.add("Softmax", [scores], square), x], shape)

    def reduce(self, x):
        shape = self.shapes[x]
        axes = self.random.permutation(len(shape))[: self.integer(1, 2)].tolist()
        keep = int(len(axes) == len(shape) or self.chance())
        kinds = ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp"]
        kinds += ["ReduceSum", "ReduceL2"] * (math.prod(shape[axis] for axis in axes) < 20)
        result = [1 if a in axes else n for a, n in enumerate(shape) if keep or a not in axes]
        self.add(self.pick(*kinds), [x, self.constant(axes)], result, keepdims=keep)

    def softmax(self, x):
        shape, axis = self.axis_of(x)
        self.add(self.pick("Softmax", "LogSoftmax"), [x], shape, axis=axis)

    def norm(self, x):
        x = self.ranked(x, 3, 4)
        shape, axis = self.axis_of(x)
        kind = self.pick("Layer", "Batch", "Instance")
        size = shape[axis:] if kind == "Layer" else shape[1:2]
        inputs = [x, self.weights(size, 16, mean=1), self.weights(size)]
        if kind == "Batch":
            variance = self.constant(self.random.uniform(0.5, 2, size), np.float32)
            inputs += [self.weights(size), variance]
        attributes = {"axis": axis} if kind == "Layer" else {}
        self.add(f"{kind}Normalization", inputs, shape, epsilon=0.1, **attributes)

    def recurrent(self, x):
        x = self.ranked(x, 3)
        (steps, batch, features), hidden = self.shapes[x], self.pick(*SIZES)
        kind, gates = self.pick(("GRU", 3), ("GRU", 3), ("LSTM", 4), ("RNN", 1))
        direction = self.pick("forward", "forward", "reverse", "bidirectional")
        count, states = 1 + (direction == "bidirectional"), 1 + (kind == "LSTM")
        rows, state = (count, gates * hidden), (count, batch, hidden)
        inputs = [x, self.weights((*rows, features), features)]
        inputs += [self.weights((*rows, hidden), 4 * hidden + 8)]
        inputs += [self.weights((count, 2 * gates * hidden), 4) if self.chance(0.8) else ""]
        lengths = self.random.integers(1, steps + 1, batch)
        inputs += [self.constant(lengths, np.int32) if self.chance(0.15) else ""]
        if start := self.pick(None, self.weights, self.input):
            inputs += [start(state) for _ in range(states)]
        attributes = {"linear_before_reset": self.integer(0, 1)} if kind == "GRU" else {}
        attributes |= {"hidden_size": hidden, "direction": direction}
        self.add(kind, inputs, (steps, *state), *[state] * states, **attributes)

    def cumsum(self, x):
        shape, axis = self.axis_of(x)
        if shape[axis] < 20:
            options = {"exclusive": self.integer(0, 1), "reverse": self.integer(0, 1)}
            self.add("CumSum", [x, self.constant(axis)], shape, **options)

    def scan(self, x):
        """A cell spelled out in operators."""
        x = self.ranked(x, 3)
        (steps, *row), at = self.shapes[x], len(self.nodes)
        h, step, mixed, total, new, out = (f"{n}{at}" for n in ("h", "s", "m", "a", "n", "o"))
        nodes = [
            helper.make_node(
                "MatMul", [h, self.weights((row[1], row[1]), 4 * row[1] + 8)], [mixed]
            ),
            helper.make_node("Add", [mixed, step], [total]),
            helper.make_node("Tanh", [total], [new]),
            helper.make_node("Neg", [new], [out]),
        ]
        values = [helper.make_tensor_value_info(n, 1, row) for n in (h, step, new, out)]
        body = helper.make_graph(nodes, f"cell{at}", values[:2], values[2:])
        options = {"num_scan_inputs": 1, "scan_input_directions": [self.integer(0, 1)]}
        self.add("Scan", [self.weights(row), x], row, (steps, *row), body=body, **options)
