"""`bounds` and `monotonic_cst` of the linear models, and the units of `optimality_`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

from sparsemlp import L1Classifier, L1ClassifierCV, L1Regressor, L1RegressorCV, l1_path, load, save
from tests.helpers.bounds import make_random_bounds
from tests.helpers.linear_oracle import LOSSES, compute_kkt_violation, make_data, make_model


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", range(8))
def test_random_bounds_meet_the_optimality_conditions(loss, seed):
    rng = np.random.default_rng(seed)
    X, y = make_data(loss, *[(80, 12), (30, 60)][seed % 2], seed=seed)
    bounds, groups = (
        make_random_bounds(rng, X.shape[1]),
        np.arange(X.shape[1]) // 3 if seed % 4 > 1 else None,
    )
    if groups is not None:
        bounds = bounds.clip([-np.inf, 0], [0, np.inf])
    options = {
        "l1_ratio": rng.choice([1, 0.5, 0.01]),
        "standardize": seed % 3 > 0,
        "groups": groups,
    }
    model = make_model(
        loss, alpha="auto" if seed == 4 else 0.02, bounds=bounds, tol=1e-7, **options
    )
    model.fit(sparse.csc_array(X) if seed > 4 else X, y)
    assert compute_kkt_violation(model, X, y, bounds=bounds) < 1e-5


@pytest.mark.parametrize("solver", ["auto", "projection", "sqp", "fista"])
def test_zero_alpha_matches_bounded_least_squares(solver):
    X, y = make_data("squared", p=12)
    X[:, 3] = 7
    bounds = make_random_bounds(np.random.default_rng(0), 12)
    bounds[3], bounds[bounds[:, 0] == bounds[:, 1], 1] = (1, 2), 0.5
    model = L1Regressor(0, bounds=optimize.Bounds(*bounds.T), solver=solver).fit(X, y)
    A, sides = np.c_[X, np.ones(80)], np.r_[bounds, [[-np.inf, np.inf]]].T
    assert_allclose(model.predict(X), A @ optimize.lsq_linear(A, y, sides, "bvls").x, atol=1e-5)
    assert model.coef_[3] == 1


def test_path_starts_at_the_feasible_point_nearest_zero():
    X, y = make_data("squared", p=8)
    bounds = np.array([(0.5, 1), *[(-0.2, 0.2)] * 7])
    path = l1_path(X, y, alphas=30, bounds=bounds, tol=1e-8)
    assert_array_equal(path.coefs[0], [0.5] + [0] * 7)
    assert (path.coefs[1] != path.coefs[0]).any()
    for k in 5, 29:
        assert_allclose(path.coefs[k], L1Regressor(path.alphas[k], bounds=bounds).fit(X, y).coef_)


def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 3)) * [1e3, 1, 1], columns=["area", "age", "floor"])
    X["zone"] = rng.choice(list("abc"), 200)
    y = X.area / 1e3 - X.age + X.floor + (X.zone == "a") - 5 * (X.index < 20) + rng.normal(size=200)
    X.loc[:19, "floor"] = np.nan
    return X, y


@pytest.mark.parametrize(
    "estimator_class", [L1Regressor, L1RegressorCV, L1Classifier, L1ClassifierCV]
)
def test_constraints_by_column_name_hold_and_are_saved(estimator_class, tmp_path):
    X, y = table()
    options = {"bounds": {"area": (None, 2e-4)}, "monotonic_cst": pd.Series({"floor": 1, "age": 1})}
    model = estimator_class(**options).fit(
        X, y if "Regressor" in estimator_class.__name__ else y > 0
    )
    weights = dict(zip(model.encoder_.get_feature_names_out(), model.coef_.ravel(), strict=True))
    assert (weights["area"], weights["age"]) == (2e-4, 0)
    assert weights["floor=<missing>"] < 0 < weights["floor"]
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").bounds == options["bounds"]


def test_positive_and_monotonic_match_equivalent_bounds():
    X, y = make_data("squared", p=6)
    forms = {"positive": True}, {"bounds": (0, None)}, {"monotonic_cst": [1] * 6}
    first, *others = (L1Regressor(**convert_storage).fit(X, y).coef_ for convert_storage in forms)
    assert_array_equal(others, [first, first])
    assert_allclose(L1Regressor(monotonic_cst=[-1] * 6).fit(-X, y).coef_, -first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic_cst": {"zone": 1}}, "'zone': it is a category"),
        ({"monotonic_cst": {"age": 1}}, "'age': with 3 classes"),
        ({"monotonic_cst": {"age": 2}}, "-1, 0 or 1"),
        ({"monotonic_cst": [1, 0]}, "each of the 4 columns"),
        ({"bounds": {"size": (0, 1)}}, "'size', which is not a column"),
        ({"bounds": {"age": (1, 0)}}, "no value for column 'age'"),
        ({"bounds": {"age": 1}}, "bounds must be"),
        ({"bounds": {"age": (-2, -1)}, "positive": True}, "contradict.*'age'"),
        ({"bounds": {"zone": (1, 2)}}, "'zone' must include 0"),
        ({"bounds": {"age": (1, 2)}, "groups": 2}, "'age' must include 0"),
        ({"bounds": {"age": (1, 2)}, "penalty_weights": {"age": np.inf}}, "holds column 'age'"),
    ],
)
def test_infeasible_bounds_raise_value_error_with_column_name(options, message):
    X, y = table()
    with pytest.raises(ValueError, match=message):
        L1Classifier(**options).fit(X, np.digitize(y, [-1, 1]))


@pytest.mark.parametrize("loss", ["squared", "huber", "logistic", "poisson"])
@pytest.mark.parametrize("size", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("solver", ["auto", "sqp"])
def test_large_sparse_column_does_not_relax_intercept_tolerance(loss, size, solver):
    X, y = make_data(loss, n=400, p=8)
    X[:, 0] = np.r_[0, X[1:, 0] + 30] * size
    model = make_model(loss, alpha=1e-3 * size**0.5, standardize=False, solver=solver)
    model.fit(sparse.csc_array(X), y)
    assert compute_kkt_violation(model, X, y) < 3e-4


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("size", [1e4, 1e8])
@pytest.mark.parametrize("options", [{"alpha": 0}, {"penalty_weights": [0, 0] + [1] * 38}], ids=str)
def test_dominant_column_does_not_relax_other_tolerances(loss, size, options):
    X, y = make_data("squared", n=200, p=40)
    options = {"alpha": 0.05, **options}
    baseline, dominated = (
        L1Regressor(loss=loss, delta=1.0, **options).fit(X, y + share * X[:, 0])
        for share in (0, size)
    )
    assert_allclose(dominated.coef_[1:], baseline.coef_[1:], atol=1e-4)
