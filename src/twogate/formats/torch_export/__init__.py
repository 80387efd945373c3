"""Any PyTorch module as a graph, by way of ONNX. Importing these files imports PyTorch."""
