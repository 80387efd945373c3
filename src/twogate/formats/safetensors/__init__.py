"""Our own model files: named arrays, and a description of the model as JSON."""
