"""Tracks the public entry points that the other files leave out, small and large."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.datasets import make_friedman1

import sparsemlp as sm
from sparsemlp import losses, plot

parametrize_row_counts = pytest.mark.parametrize("n_rows", [200, 20_000])


@cache
def make_data(n_rows):
    X, y = make_friedman1(n_rows, 10, noise=1, random_state=0)
    return X - 0.5, (y - y.mean()) / y.std()


@cache
def fit_network(n_rows):
    X, y = make_data(n_rows)
    return sm.SparseMLPClassifier(random_state=0).fit(X, y > 0)


@parametrize_row_counts
@pytest.mark.parametrize("model_class", [sm.SparseMLPClassifier, sm.SparseMLPClassifierCV])
def test_classifier_fit(benchmark, model_class, n_rows):
    X, y = make_data(n_rows)
    assert (
        benchmark.pedantic(model_class(random_state=0).fit, (X, y > 0), rounds=2).score(X, y > 0)
        > 0.8
    )


@parametrize_row_counts
@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_set"])
def test_network_prediction(benchmark, method, n_rows):
    assert len(benchmark(getattr(fit_network(n_rows), method), make_data(n_rows)[0])) == n_rows


@cache
def fit_regressor(n_rows):
    return sm.SparseMLPRegressor(random_state=0).fit(*make_data(n_rows))


FITTED_MODEL_CALLS = {
    "predict_interval": lambda model, X, y: model.predict_interval(X),
    "predict_quantiles": lambda model, X, y: model.predict_quantiles(X, [0.1, 0.5, 0.9]),
    "calibrate_intervals": lambda model, X, y: model.calibrate_intervals(X, y),
    "explain": lambda model, X, y: model.explain(X),
    "get_interactions": lambda model, X, y: model.get_interactions(X),
    "summary": lambda model, X, y: model.summary(),
    "to_onnx": lambda model, X, y: sm.to_onnx(model),
    "to_sql": lambda model, X, y: sm.to_sql(model, "rows", dialect="duckdb"),
}


@parametrize_row_counts
@pytest.mark.parametrize("name", FITTED_MODEL_CALLS)
def test_fitted_model(benchmark, name, n_rows):
    arguments = fit_regressor(n_rows), *make_data(n_rows)
    assert benchmark.pedantic(FITTED_MODEL_CALLS[name], arguments, rounds=3) is not None


@parametrize_row_counts
def test_infer_coefficients(benchmark, n_rows):
    X, y = make_data(n_rows)
    model = sm.L1Regressor().fit(X, y)
    assert len(benchmark.pedantic(model.infer_coefficients, (X, y), rounds=3)["estimate"]) >= 5


@parametrize_row_counts
def test_to_sklearn(benchmark, n_rows):
    assert len(benchmark(fit_network(n_rows).to_sklearn).predict(make_data(n_rows)[0])) == n_rows


@parametrize_row_counts
@pytest.mark.parametrize("name", losses.__all__)
def test_loss(benchmark, name, n_rows):
    X, y = make_data(n_rows)
    chain = np.c_[np.arange(n_rows - 1), np.arange(1, n_rows)]
    loss = getattr(losses, name)(X, y > 0, *((chain, X[1:]) if name == "CRF" else ()))
    points = np.random.default_rng(0).normal(size=(2, loss.size))
    # Two points alternate, so that no evaluation can reuse the last.
    assert benchmark(lambda: [loss(x)[0] for x in points])[0] > 0


@parametrize_row_counts
def test_lambda_max(benchmark, n_rows):
    X, y = make_data(n_rows)
    assert benchmark(sm.lambda_max, losses.Logistic(X, y > 0), np.arange(10) > 0) > 0


@parametrize_row_counts
def test_compare_solvers(benchmark, n_rows):
    X, y = make_data(n_rows)
    assert benchmark(sm.compare_solvers, losses.Logistic(X, y > 0), n_rows / 100)["success"].all()


@pytest.mark.parametrize("action", ["save", "load"])
@pytest.mark.parametrize("n_columns", [10, 1_000_000])
def test_saved_model(benchmark, action, n_columns, tmp_path):
    X, path = np.random.default_rng(0).normal(size=(5, n_columns)), tmp_path / "model.npz"
    sm.save(model := sm.L1Regressor().fit(X, X[:, 0]), path)
    benchmark(*((sm.save, model, path) if action == "save" else (sm.load, path)))
    assert (sm.load(path).coef_ == model.coef_).all()


SUBJECTS = {
    "network": lambda X, y: fit_network(len(y)),
    "convergence": lambda X, y: fit_network(len(y)),
    "path": lambda X, y: sm.mlp_path(X[:1000], y[:1000], alphas=5, random_state=0),
    "coefficients": sm.l1_path,
    "cv_curve": lambda X, y: sm.L1RegressorCV().fit(X, y),
    "importances": lambda X, y: fit_network(len(y)),
    "effects": lambda X, y: fit_network(len(y)),
    "explanation": lambda X, y: fit_network(len(y)).explain(X),
}


@parametrize_row_counts
@pytest.mark.parametrize("name", plot.__all__)
def test_plot(benchmark, name, n_rows):
    subject = SUBJECTS[name](*make_data(n_rows))
    plt.switch_backend("agg")
    assert np.ravel(benchmark.pedantic(getattr(plot, name), (subject,), rounds=5))[0].has_data()
    plt.close("all")
