"""ONNX's operators as functions of the graph's tensors, in a file for each family."""

from twogate.formats.onnx.operators import (  # noqa: F401  (each registers its operators)
    control,
    convolutions,
    fourier,
    functions,
    indexing,
    norms,
    pointwise,
    quantisation,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
)
