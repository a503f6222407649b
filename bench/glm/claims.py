"""Test deviances on the claim sets: default networks against glum's CV model and LightGBM.

Each is the mean over the test folds, as a fraction of the best constant's. FILE caches the
baselines' results.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import glum
import lightgbm
import numpy as np
from sklearn.metrics import mean_tweedie_deviance
from threadpoolctl import threadpool_limits

from bench.glm.problems import POWER, read_table
from sparsemlp import L1RegressorCV, SparseMLPRegressor

POWERS = {"poisson": 1, "gamma": 2, "tweedie": POWER}
SETS = {
    "belgian_claims": "poisson",
    "car_claims": "poisson",
    "belgian_claim_amounts": "gamma",
    "belgian_premiums": "tweedie",
}
N_FOLDS, N_TESTED = 5, 3


def read_claims(name):
    """The table, y per unit of weight, and the weights."""
    X = read_table(name)
    y = X.pop(X.columns[-1]).to_numpy(float)
    weights = np.ones(len(y)) if SETS[name] == "gamma" else X.pop("exposure").to_numpy()
    categorical_columns = [c for c in X if c == "postcode" or X[c].dtype.kind not in "iuf"]
    return X.astype(dict.fromkeys(categorical_columns, "category")), y / weights, weights


def fit_sparsemlp(model, loss, X, y, weights):
    if loss != "poisson":
        return model.fit(X, y, weights).predict
    model.fit(X, (y * weights).round(), offset=np.log(weights))
    return lambda X: model.predict(X, offset=0)


def fit_network(loss, *data):
    return fit_sparsemlp(SparseMLPRegressor(loss=loss, random_state=0), loss, *data)


def fit_linear(loss, *data):
    return fit_sparsemlp(L1RegressorCV(loss=loss), loss, *data)


def fit_glum_cv(loss, X, y, weights):
    family = glum.TweedieDistribution(POWERS[loss])
    model = glum.GeneralizedLinearRegressorCV(
        family=family,
        link="log",
        l1_ratio=1,
        scale_predictors=True,
        n_alphas=20,
        min_alpha_ratio=1e-2,
        cv=5,
    )
    return model.fit(X, y, weights).predict


def fit_lightgbm(loss, X, y, weights):
    return lightgbm.LGBMRegressor(objective=loss, n_jobs=1, verbose=-1).fit(X, y, weights).predict


def fit_constant(loss, X, y, weights):
    return lambda X: np.full(len(X), np.average(y, weights=weights))


def measure_model(name, fit):
    (X, y, weights), loss, results = read_claims(name), SETS[name], []
    folds = np.random.default_rng(1).permutation(len(y)) % N_FOLDS
    for test in folds == np.arange(N_TESTED)[:, None]:
        start = time.process_time()
        predict = fit(loss, X[~test], y[~test], weights[~test])
        seconds = time.process_time() - start
        deviance = mean_tweedie_deviance(
            y[test], predict(X[test]), sample_weight=weights[test], power=POWERS[loss]
        )
        results.append((deviance, seconds))
    return np.mean(results, axis=0).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", default="", help="a pattern for names like 'car_claims network'")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cached = json.loads(arguments.file.read_text()) if arguments.file.exists() else {}
    for name in SETS:
        constant_deviance = measure_model(name, fit_constant)[0]
        for fit in fit_network, fit_linear, fit_glum_cv, fit_lightgbm:
            if re.search(arguments.only, key := f"{name} {fit.__name__.removeprefix('fit_')}"):
                deviance, seconds = cached.get(key) or measure_model(name, fit)
                print(f"{key:32} {deviance / constant_deviance:.4f} {seconds:7.2f} s", flush=True)
                if fit in (fit_glum_cv, fit_lightgbm):
                    cached[key] = deviance, seconds
                    arguments.file.write_text(json.dumps(cached, indent=1))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
