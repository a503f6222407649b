import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import sparsemlp as sm
from tests.helpers.raw_table import CLASSES, LABELS, SURVIVAL, TABLE, TARGET, UNSEEN_VALUES
from tests.helpers.saved_examples import FIXTURES
from tests.helpers.saved_examples import X as SAVED_X

pytestmark = pytest.mark.filterwarnings("ignore:X has missing values")

SMALL = {"max_units": 6, "random_state": 0}
MODELS = {
    "linear": (sm.L1Regressor(), TARGET),
    "poisson": (sm.L1RegressorCV(5, "poisson", cv=2), TARGET),
    "softmax": (sm.L1Classifier(), CLASSES),
    "targets": (sm.L1Regressor(l1_ratio=0.5, groups=1), np.c_[TARGET, 1e4 * TARGET**2]),
    "labels": (sm.L1Classifier(refit=True), LABELS[:, ::2]),
    "cox": (sm.L1Cox(), SURVIVAL),
    "network": (sm.SparseMLPRegressor(**SMALL), TARGET),
    "no-curves": (sm.SparseMLPRegressor(curves=False, **SMALL), TARGET),
    "constant": (sm.SparseMLPRegressor(100, **SMALL), TARGET),
    "logistic": (sm.SparseMLPClassifier(activation="logistic", **SMALL), TARGET > 9),
    "classes": (sm.SparseMLPClassifier(**SMALL), CLASSES),
    "deep": (
        sm.SparseMLPRegressor(max_units=(5, 4), activation="relu", random_state=0),
        np.c_[TARGET, TARGET**2],
    ),
}


def compute_scores(model, X):
    if hasattr(model, "classes_"):
        return model.decision_function(X)
    return np.log(model.predict(X)) if model.loss == "poisson" else model.predict(X)


@pytest.mark.parametrize("name", MODELS)
def test_contributions_add_up_and_survive_saving(name, tmp_path):
    model = clone(MODELS[name][0]).fit(TABLE, MODELS[name][1])
    result = model.explain(UNSEEN_VALUES)
    expected = compute_scores(model, UNSEEN_VALUES)
    assert result.values.shape == UNSEEN_VALUES.shape + expected.shape[1:]
    assert result.feature_names == list(TABLE)
    # The unix time is 10⁷ times its standard deviation, which costs a prediction seven digits.
    assert_allclose(result.values.sum(axis=1) + result.base_values, expected, 1e-6, 1e-6)
    assert not result.values[:, ~model.get_support()].any()
    assert_allclose(model.explain(UNSEEN_VALUES[3:4][::-1]).values, result[3].values, 1e-6, 1e-6)
    sm.save(model, tmp_path / "model.npz")
    loaded = sm.load(tmp_path / "model.npz")
    assert_array_equal(loaded.explain(UNSEEN_VALUES).values, result.values)
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.summary()), pd.DataFrame(model.summary()))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("n_columns", [5, 300])
def test_linear_contribution_is_coefficient_times_centered_value(convert, n_columns):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.5, (200, n_columns)).astype(float)
    model = sm.L1Regressor(0.05).fit(convert(X), X[:, :3] @ [1, -2, 3], offset=X[:, 4])
    result = model.explain(convert(X), offset=X[:, 4])
    assert_allclose(result.values, model.coef_ * (X - X.mean(axis=0)), atol=1e-12)
    assert_allclose(result.base_values - X[:, 4], model.predict(X, offset=0).mean())


def test_one_hidden_layer_gives_integrated_gradients():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = sm.SparseMLPRegressor(curves=False, **SMALL).fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    step = X[0] - X.mean(axis=0)
    line = X.mean(axis=0) + (np.arange(2000)[:, None] + 0.5) / 2000 * step
    slopes = [model.predict(line + h) - model.predict(line - h) for h in 1e-5 * np.eye(3)]
    expected = np.mean(slopes, axis=1) / 2e-5 * step
    assert_allclose(model.explain(X[:1]).values[0], expected, atol=1e-5)


def test_network_recovers_terms_and_directions_of_additive_signal():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (1500, 3)), columns=["up", "down", "bowl"])
    X["kind"] = rng.choice(["a", "b", "c"], len(X))
    terms = np.c_[np.exp(X.up), -X.down, X.bowl**2, X.kind.map({"a": 0, "b": 1, "c": -1})]
    model = sm.SparseMLPRegressor(random_state=0)
    model.fit(X, terms.sum(axis=1) + 0.2 * rng.normal(size=len(X)))
    assert (np.std(model.explain(X).values - terms, axis=0) < 0.15 * terms.std(axis=0)).all()
    table = pd.DataFrame(model.summary()).set_index("column")
    assert table.direction[list(X)].tolist() == ["increasing", "decreasing", "mixed", "b > c"]
    assert list(table.index) == ["up", "bowl", "down", "kind"]
    assert_allclose(table.importance[list(X)], terms.std(axis=0) / terms.std(axis=0).sum(), 0.1)


def test_display_data_has_original_values():
    result = sm.L1Regressor().fit(TABLE, TARGET).explain(UNSEEN_VALUES)
    assert_array_equal(result.data[:, 0], UNSEEN_VALUES.area)
    assert result.display_data[0, 1] == "<other>" and result.display_data[3, 2] == "<missing>"
    assert result.display_data[1, 2] == str(UNSEEN_VALUES.sold[1].date())


def test_to_shap_works_in_waterfall_plot():
    shap = pytest.importorskip("shap")
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    result = sm.L1Regressor().fit(TABLE, TARGET).explain(TABLE[:20])
    shap.plots.waterfall(result.to_shap()[0], show=False)
    assert_array_equal(result.to_shap()[:, "zone"].values, result.values[:, 1])
    plt.close("all")


def test_linear_summary_lists_used_terms():
    X = TABLE[["unix", "noise"]].assign(area=TABLE.area.fillna(0))
    model = sm.L1Regressor(0.2).fit(X, TARGET)
    table = pd.DataFrame(model.summary()).set_index("term")
    assert list(table.index) == ["(intercept)", *model.get_importances()] and len(table) == 3
    assert_allclose(table.coefficient[["(intercept)", "unix"]], [model.intercept_, model.coef_[0]])
    assert_allclose(table.standardized["area"], model.coef_[2] * X.area.std(ddof=0))
    assert str(model.summary()).splitlines()[0].split() == ["term", "coefficient", "standardized"]
    by_class = pd.DataFrame(sm.L1Classifier().fit(TABLE, CLASSES).summary())
    assert set(by_class.output) == set(CLASSES) and "zone=Zürich" in set(by_class.term)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", ["L1Regressor", "SparseMLPClassifier", "SparseMLPRegressor-deep"])
def test_version_1_model_explains_without_statistics(name):
    model = sm.load(FIXTURES / "v1" / f"{name}.npz")
    result = model.explain(SAVED_X)
    assert_allclose(result.values.sum(axis=1) + result.base_values, compute_scores(model, SAVED_X))
    assert len(pd.DataFrame(model.summary())) >= 3
    with pytest.raises(ValueError, match="Fit it again"):
        sm.plot.effects(model)


def test_unfitted_model_raises_not_fitted_error():
    for call in (lambda m: m.explain(TABLE), lambda m: m.predict_interval(TABLE)):
        with pytest.raises(NotFittedError):
            call(sm.L1Regressor())


def test_linear_path_estimators_equal_separate_fits():
    path = sm.l1_path(TABLE, TARGET, alphas=20, tol=1e-8)
    model = path[12]
    assert len(list(path)) == 20 and model.alpha == path.alphas[12]
    refitted = clone(model).fit(TABLE, TARGET)
    assert_allclose(model.predict(TABLE), refitted.predict(TABLE), atol=1e-5)
    assert_allclose(model.predict_interval(TABLE), refitted.predict_interval(TABLE), atol=1e-3)
    assert_array_equal(path.n_features, [model.get_support().sum() for model in path])
    assert 0 < path.best(max_features=2).get_support().sum() <= 2
    assert_array_equal(pickle.loads(pickle.dumps(path)).best().coef_, path.best().coef_)
    with pytest.raises(ValueError, match="No model on this path meets max_features=1"):
        sm.l1_path(TABLE, TARGET, alphas=[1e-3]).best(max_features=1)


def test_cox_path_gives_survival_functions():
    path = pickle.loads(pickle.dumps(sm.l1_path(TABLE, SURVIVAL, "cox", 8, eps=0.05, tol=1e-8)))
    models = path.best(), clone(path.best()).fit(TABLE, SURVIVAL)
    assert_allclose(*(m.predict_survival_function(TABLE[:3], True) for m in models), atol=1e-5)
    assert path.best().score(TABLE, SURVIVAL) > 0.75


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("shape", [(100, 500), (400, 30)])
def test_best_of_linear_path_is_near_lowest_test_error(loss, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0] + 2000, shape[1]))
    y = X[:, :4] @ [2, -2, 1, 1] + rng.normal(size=len(X))
    y, n = y if loss == "squared" else y > 0, shape[0]
    path = sm.l1_path(X[:n], y[:n], loss, 30, eps=0.01)
    assert path.best().score(X[n:], y[n:]) > max(m.score(X[n:], y[n:]) for m in path) - 0.05
