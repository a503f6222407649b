from typing_extensions import disjoint_base

from sparsemlp._core.optimize.driver import Method
from sparsemlp._core.optimize.metric import Metric

@disjoint_base
class Joint(Method):
    def __init__(self, metric: Metric, n_pairs: int) -> None: ...
