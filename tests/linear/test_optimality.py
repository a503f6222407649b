"""Every loss, penalty, storage format and solver, against optimality conditions and references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor
from sklearn.svm import LinearSVC

from sparsemlp import SOLVERS, L1Classifier, L1Regressor
from tests.helpers.linear_oracle import LOSSES, compute_kkt_violation, make_data, make_model


def to_int64_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


STORAGE_CONVERTERS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "rows32": lambda X: X.astype(np.float32),
    "columns32": lambda X: X.astype(np.float32, order="F"),
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "csr32, int64": lambda X: to_int64_indices(sparse.csr_matrix(X, dtype=np.float32)),
    "csc, int64": lambda X: to_int64_indices(sparse.csc_array(X)),
}
WEIGHTS = np.r_[0, np.inf, np.linspace(0.5, 2, 28)]
GROUPS = np.arange(30) % 11
PENALTIES = {
    "lasso": {},
    "net": {"l1_ratio": 0.4},
    "ridge": {"l1_ratio": 0, "alpha": 0.1},
    "weights": {"penalty_weights": WEIGHTS, "l1_ratio": 0.8},
    "positive": {"positive": True},
    "origin": {"fit_intercept": False, "standardize": True},
    "standardized": {"standardize": True},
    "groups": {"groups": GROUPS},
    "all": {
        "groups": GROUPS,
        "penalty_weights": WEIGHTS,
        "l1_ratio": 0.7,
        "positive": True,
        "standardize": True,
    },
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_optimality_conditions_hold_in_every_storage_format(loss, penalty):
    X, y = make_data(loss, seed=2)
    rng = np.random.default_rng(1)
    extra = {
        "sample_weight": rng.uniform(0.1, 2, 80),
        "offset": rng.normal(size=(80, 3) if loss == "softmax" else 80) / 2,
    }
    for name, convert_storage in STORAGE_CONVERTERS.items():
        model = make_model(loss, tol=1e-8, **PENALTIES[penalty]).fit(convert_storage(X), y, **extra)
        assert model.optimality_ <= 1e-8 and model.coef_.any()
        assert compute_kkt_violation(model, X, y, **extra) < 1e-6, name


@settings(max_examples=150)
@given(
    loss=st.sampled_from(LOSSES),
    n=st.sampled_from([12, 40, 300]),
    p=st.sampled_from([1, 3, 25, 120]),
    density=st.sampled_from([0.1, 1]),
    convert_storage=st.sampled_from(sorted(STORAGE_CONVERTERS)),
    alpha=st.sampled_from([1e-4, 1e-2, 0.3]),
    l1_ratio=st.sampled_from([1, 1, 0.5]),
    group_size=st.sampled_from([None, None, 1, 4]),
    positive=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_default_fits_are_optimal(
    loss, n, p, density, convert_storage, alpha, l1_ratio, group_size, positive, seed
):
    X, y = make_data(loss, n, p, seed, density)
    groups = group_size and np.arange(p) // group_size
    model = make_model(loss, alpha=alpha, l1_ratio=l1_ratio, groups=groups, positive=positive)
    assert (
        compute_kkt_violation(model.fit(STORAGE_CONVERTERS[convert_storage](X), y), X, y)
        < 2e-4 + 1e-6 / alpha
    )


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize(("n", "p", "density"), [(5000, 40, 1), (200, 1500, 1), (3000, 900, 0.01)])
def test_larger_problems_meet_optimality_conditions(instruction_set, loss, n, p, density):
    X, y = make_data(loss, n, p, density=density)
    model = make_model(loss, standardize=True).fit(X if density == 1 else sparse.csc_array(X), y)
    assert compute_kkt_violation(model, X, y) < 2e-4


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [0, 0.002, 0.05])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": np.arange(600) // 4},
        {"positive": True, "fit_intercept": False},
        {"penalty_weights": np.r_[0, 0, np.inf, np.linspace(0.2, 3, 597)]},
    ],
    ids=lambda options: " ".join(options),
)
def test_wide_ridge_meets_optimality_conditions(loss, l1_ratio, options):
    X, y = make_data(loss, 40, 600)
    model = make_model(loss, alpha=0.02, l1_ratio=l1_ratio, tol=1e-7, **options)
    assert compute_kkt_violation(model.fit(X if l1_ratio else sparse.csr_array(X), y), X, y) < 1e-5
    assert model.n_iter_ < 60


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_weak_ridge_on_wide_grouped_data_meets_optimality_conditions(loss):
    X, y = make_data(loss, 30, 600, density=1)
    model = make_model(loss, alpha=1e-4, l1_ratio=0.3, groups=np.arange(600) // 3).fit(X, y)
    assert compute_kkt_violation(model, X, y) < 1e-3


def test_wide_ridge_is_the_closed_form_in_one_step():
    X, y = make_data("squared", 30, 900)
    model = L1Regressor(1e-3, l1_ratio=0, fit_intercept=False, standardize=False).fit(X, y)
    assert_allclose(model.coef_, X.T @ np.linalg.solve(X @ X.T + 0.03 * np.eye(30), y), atol=1e-9)
    assert model.n_iter_ == 1


@pytest.mark.parametrize("convert_storage", ["rows", "csr"])
@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 0.5, "positive": True}, {"groups": np.arange(8) // 2}],
    ids=" ".join,
)
def test_many_classes_meet_optimality_conditions(convert_storage, options):
    X, rng = make_data("softmax", 600, 8)[0], np.random.default_rng(0)
    y = (X @ rng.normal(size=(8, 70)) / 4 + rng.gumbel(size=(600, 70))).argmax(axis=1)
    assert (
        compute_kkt_violation(
            L1Classifier(**options).fit(STORAGE_CONVERTERS[convert_storage](X), y), X, y
        )
        < 2e-4
    )


def test_optimality_attribute_equals_kkt_violation():
    X, y = make_data("logistic")
    model = L1Classifier(0.02, tol=0.1, fit_intercept=False).fit(X, y)
    assert 1e-6 < model.optimality_ == pytest.approx(compute_kkt_violation(model, X, y))


@pytest.mark.parametrize("loss", ["probit", "squared_hinge"])
def test_multiclass_fit_equals_one_versus_rest(loss):
    X, y = make_data("softmax")
    model = L1Classifier(loss=loss, tol=1e-8).fit(X, y)
    assert model.coef_.shape == (3, 30) and compute_kkt_violation(model, X, y) < 1e-6


@pytest.mark.parametrize("solver", [*SOLVERS, "fista"])
@pytest.mark.parametrize("loss", ["squared", "probit", "softmax"])
def test_named_solvers_meet_optimality_conditions(loss, solver):
    X, y = make_data(loss, p=8)
    options = {"alpha": 0.03, "l1_ratio": 0.9, "penalty_weights": WEIGHTS[:8], "standardize": True}
    model = make_model(loss, solver=solver, **options).fit(sparse.csc_array(X), y)
    assert compute_kkt_violation(model, X, y) < 2e-4
    assert_allclose(model.coef_, make_model(loss, **options).fit(X, y).coef_, atol=2e-3)


@pytest.mark.parametrize("wish", [{"positive": True}, {"groups": 2}])
def test_unsupported_solver_error_suggests_auto(wish):
    with pytest.raises(ValueError, match="solver='auto' can"):
        L1Regressor(solver="em", **wish).fit(*make_data("squared"))


@pytest.mark.parametrize("options", [{"l1_ratio": 1}, {"l1_ratio": 0.3, "positive": True}])
def test_matches_elastic_net(options):
    X, y = make_data("squared")
    actual = L1Regressor(0.1, tol=1e-10, standardize=False, **options).fit(X, y)
    reference = ElasticNet(0.1, tol=1e-10, **options).fit(X, y)
    assert_allclose(actual.coef_, reference.coef_, atol=1e-7)
    assert_allclose(actual.predict(X), reference.predict(X), atol=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_matches_logistic_regression(loss):
    X, y = make_data(loss, p=8)
    actual = L1Classifier(0.02, class_weight={0: 2}, standardize=False, tol=1e-8).fit(X, y)
    weights = np.where(y == 0, 2, 1)
    reference = LogisticRegression(
        alpha=0.02 * weights.sum(), l1_ratio=1, solver="saga", tol=1e-10, max_iter=10**5
    )
    reference.fit(X, y, sample_weight=weights)
    assert_allclose(actual.predict_proba(X), reference.predict_proba(X), atol=1e-6)


def test_matches_linear_svc_and_poisson_regression():
    X, y = make_data("squared_hinge", p=8)
    svc = LinearSVC(penalty="l1", C=1 / (0.05 * 80), fit_intercept=False, tol=1e-9, max_iter=10**5)
    actual = L1Classifier(0.05, "squared_hinge", fit_intercept=False, standardize=False, tol=1e-8)
    actual.fit(X, y)
    assert_allclose(actual.coef_, svc.fit(X, y).coef_, atol=1e-6)
    assert not hasattr(actual, "predict_proba")
    X, y = make_data("poisson", p=8)
    reference = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert_allclose(
        L1Regressor(0.1, "poisson", l1_ratio=0, standardize=False).fit(X, y).coef_,
        reference.coef_,
        atol=1e-6,
    )
