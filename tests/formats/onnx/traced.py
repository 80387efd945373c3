"""Running an ONNX model as traced primitives, and in ONNX Runtime."""

import numpy as np
import onnxruntime

from twogate.formats.onnx.source import OnnxSource
from twogate.graph.program import Program
from twogate.graph.tensor import constant, placeholder


def trace(model, inputs, constants=()):
    """The program for these inputs' shapes. Those named in `constants` are folded into it."""
    source = OnnxSource(model)
    arrays = {name: np.asarray(inputs[name], kind.dtype) for name, kind in source.inputs.items()}
    tensors = {
        name: constant(array) if name in constants else placeholder(array.shape, array.dtype)
        for name, array in arrays.items()
    }
    outputs = source.trace(tensors)
    variables = {name: x for name, x in tensors.items() if name not in constants}
    return Program(variables, {str(at): y for at, y in enumerate(outputs)})


def run(model, inputs, constants=()):
    program = trace(model, inputs, constants)
    results = program.run(*(np.asarray(inputs[n], x.dtype) for n, x in program.inputs.items()))
    declared = [(y.shape, y.dtype) for y in program.outputs.values()]
    assert [(y.shape, y.dtype) for y in results] == declared
    return results


def run_in_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_matches_onnx_runtime(model, inputs, constants=(), tolerance=1e-5):
    """The tolerance is relative to an output's largest value, or to 1 if that is more."""
    expected = run_in_onnx_runtime(model, inputs)
    for got, wanted in zip(run(model, inputs, constants), expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, strict=True)
