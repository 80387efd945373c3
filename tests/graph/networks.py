"""Small ONNX files, written as text, for the tests of whole networks."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def written(text, path, **weights):
    """`text` is a graph after its name. A tuple among `weights` is the shape of random ones."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> network {text}')
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.normal(0, 0.5, value).astype("f4") if isinstance(value, tuple) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)
    return path


def denoiser(path):
    """A causal convolution with a cache, a GRU, and a mask on the input (time, batch, 3)."""
    text = """
        (float[time, batch, 3] x, float[2, batch, 3] cache, float[1, batch, 4] h)
        => (float[time, batch, 3] y, float[2, batch, 3] cache_out, float[1, batch, 4] hn) {
            padded = Concat <axis = 0> (cache, x)
            cache_out = Slice (padded, start, end)
            channels = Transpose <perm = [1, 2, 0]> (padded)
            filtered = Conv (channels, K)
            features = Transpose <perm = [2, 0, 1]> (filtered)
            all, hn = GRU <hidden_size = 4, linear_before_reset = 1> (features, W, R, B, , h)
            states = Squeeze (all, one)
            logits = MatMul (states, D)
            mask = Sigmoid (logits)
            y = Mul (x, mask)
        }"""
    weights = {"K": (5, 3, 3), "W": (1, 12, 5), "R": (1, 12, 4), "B": (1, 24), "D": (4, 3)}
    return written(text, path, **weights, start=[-2], end=[2**31], one=[1])


def detector(path):
    """It needs at least 8 samples, and its `rate` chooses between filters of two lengths."""
    text = """
        (float[?, 1, ?] audio, float[?, 2] state, int64 rate)
        => (float[?, 1] speech, float[?, 2] stateN) {
            wide = Equal (rate, high)
            filtered = If (wide) <
                then_branch = a () => (p) { p = Conv <strides = [2]> (audio, K) },
                else_branch = b () => (q) { q = Conv (audio, L) }
            >
            level = ReduceMean <axes = [2], keepdims = 0> (filtered)
            past = MatMul (state, U)
            sum = Add (level, past)
            stateN = Tanh (sum)
            speech = MatMul (stateN, D)
        }"""
    return written(text, path, K=(2, 1, 8), L=(2, 1, 4), U=(2, 2), D=(2, 1), high=16000)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f4")


def in_runtime(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    names = (port.name for port in session.get_inputs())
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
