"""The networks as scikit-learn estimators."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

from sparsemlp import (
    SparseMLPClassifier,
    SparseMLPClassifierCV,
    SparseMLPRegressor,
    SparseMLPRegressorCV,
)
from tests.helpers.network_reference import make_nonlinear_data


@parametrize_with_checks(
    [
        SparseMLPRegressor(),
        SparseMLPClassifier(),
        SparseMLPRegressor(curves=False),
        SparseMLPRegressorCV(alphas=4, cv=3),
        SparseMLPClassifierCV(alphas=4, cv=3),
    ]
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_grid_search_over_pipeline_selects_automatic_alpha():
    pipeline = make_pipeline(RobustScaler(), SparseMLPRegressor(random_state=0))
    search = GridSearchCV(pipeline, {"sparsemlpregressor__alpha": [10, "auto"]}).fit(
        *make_nonlinear_data()
    )
    assert (
        search.best_params_ == {"sparsemlpregressor__alpha": "auto"} and search.best_score_ > 0.85
    )


def test_same_seed_gives_same_model_in_concurrent_threads():
    X, y = make_nonlinear_data()
    limits = threadpool_info()

    def compute_predictions(seed):
        return SparseMLPRegressor(random_state=seed).fit(X, y).predict(X)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compute_predictions, [0, 1] * 4))
    assert_array_equal(results, [compute_predictions(0), compute_predictions(1)] * 4)
    assert not np.array_equal(results[0], results[1])
    assert threadpool_info() == limits


@pytest.mark.parametrize("curves", [True, False])
def test_reaching_max_iter_warns(curves):
    with pytest.warns(ConvergenceWarning, match="max_iter=2.*Increase max_iter"):
        model = SparseMLPRegressor(max_iter=2, curves=curves).fit(*make_nonlinear_data())
    assert model.n_iter_ == len(model.objective_curve_) == 2 and not model.converged_


def test_verbose_shows_progress_bar(capsys):
    SparseMLPRegressor().fit(*make_nonlinear_data())
    assert capsys.readouterr().err == ""
    SparseMLPRegressor(verbose=1).fit(*make_nonlinear_data())
    assert "100%" in capsys.readouterr().err


def test_warm_start_resumes_and_rejects_changed_shape():
    X, y = make_nonlinear_data()
    X, y = 10 * X + 3, 5 * y - 1
    model = SparseMLPRegressor(0.003, hidden_decay=0.001, curves=False, random_state=0)
    model.set_params(warm_start=True).fit(X, y)
    n_iter, value = model.n_iter_, model.objective_curve_[-1]
    model.fit(X, y)
    assert model.objective_curve_[0] <= value * (1 + 1e-5) and model.n_iter_ < n_iter
    assert model.fit(X, -y).score(X, -y) > 0.9
    before = model.predict(X)
    for message, data in {"features": (X[:, :3], y), "outputs": (X, np.c_[y, y])}.items():
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="classes"):
        SparseMLPClassifier(warm_start=True).fit(X, y > 0).fit(X, np.digitize(y, [-2, 2]))


def test_predict_raises_value_error_on_inconsistent_coefs():
    X, y = make_nonlinear_data()
    model = SparseMLPRegressor(random_state=0).fit(X, y)
    model.coefs_[1] = model.coefs_[1][1:]
    with pytest.raises(ValueError, match="coefs_"):
        model.predict(X)


@pytest.mark.parametrize(
    "params", [{}, {"alpha": 9}, {"activation": "relu", "max_units": (9, 9)}], ids=str
)
def test_to_sklearn_gives_equal_predictions(params):
    X, y = make_nonlinear_data()
    X = pd.DataFrame(50 * X + 7, columns=list("abcd"))
    for loss, target in [("squared", 9 * y), ("huber", np.c_[y, -y]), ("poisson", np.exp(y))]:
        model = SparseMLPRegressor(loss=loss, random_state=0, **params).fit(X, target)
        assert_allclose(model.to_sklearn().predict(X), model.predict(X), atol=1e-10)
    for labels in [y > 0, np.array(["x", "y", "z"])[np.digitize(y, [-0.5, 0.5])]]:
        model = SparseMLPClassifier(random_state=0, **params).fit(X, labels)
        assert_allclose(model.to_sklearn().predict_proba(X), model.predict_proba(X), atol=1e-10)
        assert_array_equal(model.to_sklearn().predict(X), model.predict(X))


LONG_SEARCH = """
import numpy as np
from sklearn.model_selection import GridSearchCV
from sparsemlp import SparseMLPRegressor
X = np.random.default_rng(0).normal(size=(50_000, 20))
model = SparseMLPRegressor(0, hidden_decay=0, curves=False, tol=0, max_iter=10**7)
print(flush=True)
GridSearchCV(model, {"max_units": [200]}).fit(X, np.sin(X).sum(axis=1))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_stops_fit_inside_grid_search():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LONG_SEARCH], **pipes) as child:
        try:
            child.stdout.readline()
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=5)[1]
        finally:
            child.kill()
