"""Conversion of fitted models to other formats."""
