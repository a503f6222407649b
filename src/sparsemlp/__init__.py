"""Small neural networks that choose their own size, and L1 solvers for any smooth loss."""

from sparsemlp import losses, plot
from sparsemlp._crf.estimator import GridCRF
from sparsemlp._export.onnx.api import to_onnx
from sparsemlp._export.sql.api import to_sql
from sparsemlp._linear.cox import L1Cox, L1CoxCV
from sparsemlp._linear.cv import L1ClassifierCV, L1RegressorCV
from sparsemlp._linear.estimators import L1Classifier, L1Regressor
from sparsemlp._linear.path import l1_path
from sparsemlp._linear.stability import stability_selection
from sparsemlp._minimize.api import lambda_max, minimize_l1
from sparsemlp._minimize.compare import compare_solvers
from sparsemlp._minimize.registry import SOLVERS
from sparsemlp._network.cv import SparseMLPClassifierCV, SparseMLPRegressorCV
from sparsemlp._network.ensemble_estimators import (
    SparseMLPEnsembleClassifier,
    SparseMLPEnsembleRegressor,
)
from sparsemlp._network.estimators import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._network.path_api import mlp_path
from sparsemlp._serialization.models import load, save
from sparsemlp._version import __version__ as __version__

__all__ = [
    "SOLVERS",
    "GridCRF",
    "L1Classifier",
    "L1ClassifierCV",
    "L1Cox",
    "L1CoxCV",
    "L1Regressor",
    "L1RegressorCV",
    "SparseMLPClassifier",
    "SparseMLPClassifierCV",
    "SparseMLPEnsembleClassifier",
    "SparseMLPEnsembleRegressor",
    "SparseMLPRegressor",
    "SparseMLPRegressorCV",
    "compare_solvers",
    "l1_path",
    "lambda_max",
    "load",
    "losses",
    "minimize_l1",
    "mlp_path",
    "plot",
    "save",
    "stability_selection",
    "to_onnx",
    "to_sql",
]
