"""Plots of fitted models. Each function draws on `ax`, or on a new figure, and returns it.

They need matplotlib, which the `plot` extra installs.
"""

from sparsemlp.plot._coefficients import coefficients
from sparsemlp.plot._convergence import convergence
from sparsemlp.plot._effects import effects
from sparsemlp.plot._explanation import explanation
from sparsemlp.plot._importances import importances
from sparsemlp.plot._network import network
from sparsemlp.plot._paths import cv_curve, path
from sparsemlp.plot._stability import stability

__all__ = [
    "coefficients",
    "convergence",
    "cv_curve",
    "effects",
    "explanation",
    "importances",
    "network",
    "path",
    "stability",
]
