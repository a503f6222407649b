"""The models that every export is compared with, fitted once to the raw table."""

from functools import cache

import numpy as np
import pandas as pd

import sparsemlp as sm
from tests.helpers.random_predictors import RandomEnsemble
from tests.helpers.raw_table import CLASSES, LABELS, SURVIVAL, TABLE, TARGET, UNSEEN_VALUES

# The unix time is 10⁷ times its standard deviation, so the order of a sum changes seven digits.
TRAINING_TABLE, TEST_TABLE = (
    table.assign(unix=table.unix - 1.7e9)
    for table in (TABLE, pd.concat([TABLE[:50], UNSEEN_VALUES], ignore_index=True))
)
IS_HIGH = TARGET > 9
TWO_TARGETS = np.c_[TARGET, -TARGET]

_small = {"max_units": 5, "random_state": 0}
CASES = {
    "linear": (sm.L1Regressor(), TARGET),
    "linear-constant": (sm.L1Regressor(1e3), TARGET),
    "gamma-cv": (sm.L1RegressorCV(4, "gamma", cv=2), TARGET),
    "cox": (sm.L1Cox(), SURVIVAL),
    "logistic-multilabel": (sm.L1Classifier(), LABELS),
    "softmax": (sm.L1Classifier(), CLASSES),
    "logistic": (sm.L1Classifier(), IS_HIGH),
    "probit-multiclass": (sm.L1Classifier(loss="probit"), CLASSES),
    "probit": (sm.L1Classifier(loss="probit"), IS_HIGH * 7 - 2),
    "hinge-multiclass": (sm.L1Classifier(loss="squared_hinge"), CLASSES),
    "hinge": (sm.L1Classifier(loss="squared_hinge"), IS_HIGH),
    "network": (sm.SparseMLPRegressor(random_state=0), TARGET),
    "network-poisson": (sm.SparseMLPRegressor(loss="poisson", **_small), TARGET),
    "network-no-units": (sm.SparseMLPRegressor(100, **_small), TARGET),
    "network-no-curves": (sm.SparseMLPRegressor(input_alpha=0.02, curves=False, **_small), TARGET),
    "network-deep": (
        sm.SparseMLPRegressor(max_units=(4, 3), activation="relu", random_state=0),
        TWO_TARGETS,
    ),
    "network-softmax": (sm.SparseMLPClassifier(activation="logistic", **_small), CLASSES),
    "network-squared-multiclass": (sm.SparseMLPClassifier(loss="squared", **_small), CLASSES),
    "network-squared": (sm.SparseMLPClassifier(loss="squared", **_small), IS_HIGH.astype(float)),
    # One group of members keeps the SQL statement short.
    "ensemble": (sm.SparseMLPEnsembleRegressor(max_time=0, random_state=0), TARGET),
    "random-ensemble": (RandomEnsemble(), TARGET),
    "random-ensemble-two-targets": (RandomEnsemble(), TWO_TARGETS),
}


@cache
def get_fitted_case(name):
    model, y = CASES[name]
    return model.fit(TRAINING_TABLE, y)
