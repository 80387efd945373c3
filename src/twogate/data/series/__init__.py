"""Numeric series and sequences: their time steps, features and windows."""
