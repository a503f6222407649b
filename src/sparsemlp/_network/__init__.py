"""Sparse multilayer perceptrons."""
