"""Attention, additive attention and multi-head attention."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from twogate.errors import ConversionError
from twogate.formats.keras.translation.activations import VERY_NEGATIVE, softmax
from twogate.formats.keras.translation.layers import einsum
from twogate.formats.keras.translation.merges import both
from twogate.formats.keras.translation.values import Context, Value, layer, one_of


def _causal(t: Context, scores: Value) -> Value:
    """(queries, keys), true where the key is not later than the query."""
    op = t.op
    rows, columns = (op("Range", 0, op("Gather", t.sizes(scores), axis), 1) for axis in (-2, -1))
    return Value(op("GreaterOrEqual", op("Unsqueeze", rows, [1]), columns), 2, "b")


def _weights(t: Context, scores: Value, masks: Iterable[Value | None], zeros: bool) -> Value:
    """A query that may see no key gets zeros, or else an even share of all."""
    if not (given := [mask for mask in masks if mask]):
        return softmax(t, scores)
    mask = reduce(lambda a, b: both(t, "And", a, b), given).name
    y = softmax(t, scores.then(t.op("Where", mask, scores.name, VERY_NEGATIVE)))
    return y.then(t.op("Where", mask, y.name, 0.0)) if zeros else y


@layer("Attention", "AdditiveAttention")
def attention(
    t: Context,
    inputs: list[Value],
    *,
    use_scale: bool,
    score_mode: str = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
) -> list[Value]:
    one_of("score_mode", score_mode, "dot", "concat")
    if not isinstance(inputs, list) or len(inputs) not in (2, 3):
        raise ConversionError("inputs other than [query, value] or [query, value, key]")
    op, additive = t.op, t.node.kind == "AdditiveAttention"
    query, value, key = map(t.real, [*inputs[:2], inputs[-1]])
    arrays = t.weights(*[int(additive)] * bool(use_scale), *[0] * (score_mode == "concat"))
    scale = arrays[0] if use_scale else 1.0
    if additive or score_mode == "concat":
        pairs = both(t, "Add", t.expanded(query, -2), t.expanded(key, -3))
        inner, outer = (1.0, scale) if additive else (scale, arrays[-1])
        terms = op(
            "Mul", op("Tanh", pairs.name if additive else op("Mul", pairs.name, inner)), outer
        )
        scores = t.reduced("Sum", pairs.then(terms), -1)
    else:
        scores = both(t, "MatMul", query, t.moved(key, -1, -2))
        scores = scores.then(op("Mul", scores.name, scale))
    masks = [
        value.mask and t.expanded(value.mask, -2),
        _causal(t, scores) if causal or use_causal_mask else None,
    ]
    weights = _weights(t, scores, masks, t.since(3, 16))
    y = both(t, "MatMul", weights, value)
    if query.mask:
        y = query.then(op("Where", t.expanded(query.mask, -1).name, y.name, 0.0))
    return [y, weights][: 1 + return_attention_scores]


@layer("MultiHeadAttention")
def multi_head_attention(
    t: Context,
    query: Value,
    value: Value,
    key: Value | None = None,
    query_mask: Any = None,
    value_mask: Any = None,
    key_mask: Any = None,
    attention_mask: Any = None,
    *,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    num_heads: int,
    key_dim: int,
    use_bias: bool,
    value_dim: Any = None,
    output_shape: Any = None,
    attention_axes: Any = None,
    query_shape: Any = None,
    key_shape: Any = None,
    value_shape: Any = None,
    softmax_robust_masking: bool = False,
) -> list[Value]:
    one_of("attention_axes", attention_axes, None, 1, [1])
    inputs = [query, value if key is None else key, value]
    if any(not isinstance(x, Value) or x.rank != 3 for x in inputs):
        raise ConversionError("inputs that are not (batch, time, features)")
    arrays = iter(t.weights(*[None] * (4 + 4 * bool(use_bias))))

    def projected(x: Value, subscripts: str) -> Value:
        kernel = next(arrays)
        y = einsum(t, x, kernel, subscripts=subscripts.replace("*", "wxyz"[: kernel.ndim - 2]))
        return y.then(t.op("Add", y.name, next(arrays))) if use_bias else y

    q, k, v = (projected(x, "btf,fhd->bthd") for x in inputs)
    scores = einsum(t, q.then(t.op("Mul", q.name, key_dim**-0.5)), k, subscripts="bthd,bshd->bhts")
    attached = [x.mask if x and t.since(2, 10) else None for x in (query, value, key)]
    given = [None if t.since(3, 8) else query_mask, value_mask, key_mask]
    masks = [_causal(t, scores) if use_causal_mask else None]
    for own, mask, axis in zip(attached, given, (-1, -2, -2), strict=True):
        if mask := own if mask is None else t.value(mask, "b"):
            masks.append(t.expanded(t.expanded(mask, axis), -3))
    if attention_mask is not None:
        mask = t.value(attention_mask, "b")
        masks.append(t.expanded(mask, -3) if 1 < mask.rank < 4 else mask)
    # Only then does Keras use its Softmax layer, and not the backend's fused attention.
    spelled_out = return_attention_scores or bool(np.any(t.node.config.get("dropout")))
    weights = _weights(t, scores, masks, spelled_out and t.since(3, 10))
    y = projected(einsum(t, weights, v, subscripts="bhts,bshd->bthd"), "bthd,hd*->bt*")
    y.mask = attached[0]
    if t.since(3, 8):  # it takes the masks off its inputs, for every later layer too
        for x in inputs:
            x.mask = None
    return [y, weights][: 1 + return_attention_scores]
