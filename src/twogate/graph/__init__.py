"""Whole networks: a few primitives on tensors of fixed shapes, and their NumPy interpreter."""
