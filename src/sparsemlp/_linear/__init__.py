"""Sparse linear models: estimators, paths and cross-validation."""
