"""Knots and piecewise-linear functions of single features."""
