from typing_extensions import disjoint_base

from sparsemlp._core.optimize.metric import Metric

@disjoint_base
class LBFGS:
    size: int
    capacity: int
    n_pairs: int
    def __init__(self, metric: Metric, capacity: int) -> None: ...
