"""ONNX's operators as functions of the graph's tensors, in a file for each family."""

from twogate.formats.onnx.operators import (  # noqa: F401  (each registers its operators)
    control,
    indexing,
    layers,
    pointwise,
    recurrent,
    reductions,
    shapes,
)
