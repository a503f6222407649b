"""The full-batch trainer for networks whose inputs are fixed.

Data flow one way: `preparation` scales a dataset, `evidence` proposes the automatic penalties while
`training` minimizes the objective, `validation` accepts or strengthens them, and `fit` or `path`
returns networks in the user's units.
"""

from sparsemlp._network.second_order.fit import train_network
from sparsemlp._network.second_order.options import SolverOptions
from sparsemlp._network.second_order.path import train_path
from sparsemlp._network.second_order.preparation import Task, prepare_task

__all__ = ["SolverOptions", "Task", "prepare_task", "train_network", "train_path"]
