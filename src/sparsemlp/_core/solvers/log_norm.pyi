from typing_extensions import disjoint_base

from sparsemlp._core.solvers.smoothing import Smoothing

@disjoint_base
class LogNorm(Smoothing): ...
