"""Any Keras model as ONNX operators: a short function for each layer and operation."""
