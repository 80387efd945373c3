"""Small ONNX models, written in ONNX's text form or as one node."""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def parsed(text, opset=18, **stored):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in stored.items())
    return model


def single(kind, opset, variables, *constants, outputs=1, **attributes):
    """A model of one node, and its inputs. A constant of None is an input left out."""
    inputs = {f"x{at}": x for at, x in enumerate(variables)}
    stored = {f"c{at}": np.asarray(x) for at, x in enumerate(constants) if x is not None}
    names = [f"c{at}" * (x is not None) for at, x in enumerate(constants)]
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind, [*inputs, *names], results, **attributes)],
        kind,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in stored.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), inputs
