import numpy as np
import pytest
from scipy import sparse

import sparsemlp as sm
from tests.helpers.raw_table import CLASSES, TABLE, TARGET

_rng = np.random.default_rng(0)
X = _rng.normal(size=(3500, 4))
TRUTH = np.tanh(3 * X[:, 0]) * (1.5 + np.sin(2 * X[:, 2])) - np.maximum(X[:, 1], 0) + X[:, 3] ** 2
NOISY = TRUTH + 0.3 * _rng.normal(size=len(X))
# This violates the constraints locally, and most at extreme values.
VIOLATING = NOISY + 2 * np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]
DIRECTIONS, N = [1, -1, 0, 0], 500


def assert_monotonic(model, convert=np.asarray):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(3000, 4)) * 10 ** rng.uniform(-1, 2, (3000, 1))
    predict = getattr(model, "decision_function", model.predict)
    before = predict(convert(rows))
    for j, direction in enumerate(DIRECTIONS[:2]):
        after = predict(convert(rows + np.eye(4)[j] * 10 ** rng.uniform(-3, 2, (3000, 1))))
        assert (direction * (after - before) >= -1e-10 * (1 + abs(before))).all()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"curves": False},
        {"hidden_decay": 1e-3},
        {"activation": "squareplus", "curves": False},
        {"activation": "relu"},
        {"activation": "logistic", "loss": "huber"},
        {"max_units": (6, 5)},
        {"max_units": (5, 5), "activation": "relu", "standardize": False},
        {"input_alpha": "auto"},
        {"n_networks": 3},
        {"alpha": 1e-5, "hidden_decay": 1e-6, "max_units": 8, "tol": 1e-2},
    ],
    ids=str,
)
def test_constraints_hold_when_data_violate_them(params):
    model = sm.SparseMLPRegressor(monotonic_cst=DIRECTIONS, random_state=0, **params)
    assert model.fit(X[:N], VIOLATING[:N]).score(X, VIOLATING) > 0.3
    assert_monotonic(model)


def test_constraints_hold_for_cv_paths_warm_starts_and_sparse_input():
    params, rows, y = {"monotonic_cst": DIRECTIONS, "random_state": 0}, X[:N], VIOLATING[:N]
    assert_monotonic(sm.SparseMLPClassifierCV(alphas=3, cv=2, **params).fit(rows, y > 1))
    for model in sm.mlp_path(rows, y, alphas=4, **params):
        assert_monotonic(model)
    warm = sm.SparseMLPRegressor(warm_start=True, random_state=0).fit(rows, y)
    with pytest.raises(AssertionError):
        assert_monotonic(warm)
    assert_monotonic(warm.set_params(**params).fit(rows, y))
    wide = sparse.csr_array(rows * (abs(rows) > 1.5))
    assert_monotonic(sm.SparseMLPRegressor(**params).fit(wide, y), sparse.csr_array)


def test_correct_constraints_keep_test_error_low():
    errors = [
        np.mean(np.square(model.fit(X[:N], NOISY[:N]).predict(X[N:]) - NOISY[N:]))
        for cst in (DIRECTIONS, None)
        for model in [sm.SparseMLPRegressor(monotonic_cst=cst, random_state=0)]
    ]
    assert errors[0] < 1.5 * errors[1]


def test_constrained_date_drops_cycles_and_missing_indicator_stays_free():
    y = TARGET - 5 * TABLE.area.isna()
    model = sm.SparseMLPRegressor(monotonic_cst={"sold": 1, "area": 1}, random_state=0).fit(
        TABLE, y
    )
    days = TABLE.iloc[[0] * len(TABLE)].assign(sold=np.sort(TABLE.sold))
    assert np.diff(model.predict(days)).min() > -1e-10
    assert model.score(TABLE, y) > 0.8


@pytest.mark.parametrize(
    ("estimator_class", "params", "y", "message"),
    [
        (sm.SparseMLPRegressor, {"monotonic_cst": {"zone": 1}}, TARGET, "'zone'.*category"),
        (sm.SparseMLPRegressor, {"monotonic_cst": [1, 0]}, TARGET, "each of the 6 columns"),
        (sm.SparseMLPRegressor, {"monotonic_cst": {"size": 1}}, TARGET, "'size'"),
        (sm.SparseMLPRegressor, {"solver": "alternating"}, TARGET, "solver='alternating'"),
        (sm.SparseMLPRegressor, {}, np.c_[TARGET, TARGET], "'area'.*2 outputs"),
        (sm.SparseMLPClassifier, {}, CLASSES, "'area'.*3 classes"),
    ],
)
def test_unsupported_constraint_raises_value_error(estimator_class, params, y, message):
    with pytest.raises(ValueError, match=message):
        estimator_class(**{"monotonic_cst": {"area": 1}, **params}).fit(TABLE, y)
