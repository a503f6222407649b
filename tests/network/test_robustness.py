"""The default network is never clearly worse than the linear model, and finds hard signals."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import d2_tweedie_score, log_loss, mean_pinball_loss

from sparsemlp import L1Classifier, L1Regressor, SparseMLPClassifier, SparseMLPRegressor
from tests.helpers.generated_tables import compute_test_errors


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:X has missing values")
@pytest.mark.filterwarnings("ignore:.*(has unseen levels|fit ignores column)")
@pytest.mark.parametrize(
    ("n_rows", "n_classes", "n_tables"),
    [
        (10, 0, 8),
        (10, 2, 8),
        (40, 3, 8),
        (100, 0, 8),
        (300, 0, 8),
        (300, 2, 8),
        (600, 10, 4),
        (3000, 0, 3),
        (3000, 100, 1),
        (200000, 0, 1),
    ],
)
def test_default_is_not_clearly_worse_than_linear_model_on_tables(n_rows, n_classes, n_tables):
    """In fractions of a constant's error. Two good fits to n rows differ by about 1 / √n."""
    actual, linear = np.array(
        [compute_test_errors(1000 + k, n_rows, n_classes) for k in range(n_tables)]
    ).T
    assert (actual - linear).max() < 0.03 + 2 / np.sqrt(n_rows)
    assert (actual - linear).mean() < 0.03 + 0.3 / np.sqrt(n_rows)


def make_additive_data(rng, n_rows, noise):
    X = rng.normal(size=(n_rows, 6))
    return X, X[:, 0] - np.cos(2 * X[:, 1]) + noise * rng.normal(size=n_rows)


@pytest.mark.parametrize("value", [-9999, 1e15])
def test_outlying_values_do_not_disable_column(value):
    X, y = make_additive_data(np.random.default_rng(0), 2000, 0.2)
    X[:3, :2] = value
    assert SparseMLPRegressor(random_state=0).fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.93


def test_rare_binary_feature_is_fitted():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=150_000), np.arange(150_000) < 6]
    y = X @ [1, -2] + 0.1 * rng.normal(size=len(X))
    assert np.abs(SparseMLPRegressor(random_state=0).fit(X, y).predict(X[:6]) - y[:6]).mean() < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_heavy_tailed_target_is_not_overfitted(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12_000, 6))
    y = np.exp(0.6 * X[:, 0] - 0.5 * X[:, 1] + rng.normal(size=len(X)))
    models = SparseMLPRegressor(random_state=0), L1Regressor()
    actual, linear = (m.fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) for m in models)
    assert actual > linear - 0.05
    y *= 500 * (rng.random(len(X)) < 0.1)
    model = SparseMLPRegressor(loss="poisson", random_state=0).fit(X[:3000], y[:3000])
    assert d2_tweedie_score(y[3000:], model.predict(X[3000:]), power=1) > 0


@pytest.mark.parametrize("classes", [False, True])
def test_integer_weights_behave_like_fractional_weights(classes):
    rng = np.random.default_rng(0)
    X, y = make_additive_data(rng, 4000, 0.8)
    y, weights = y > 0 if classes else y, rng.integers(1, 16, 400)
    model = (SparseMLPClassifier if classes else SparseMLPRegressor)(random_state=0)
    baseline, integer, fractional = (
        model.fit(X[:400], y[:400], w).score(X[400:], y[400:])
        for w in (None, weights, weights + 0.01 * rng.random(400))
    )
    assert integer == pytest.approx(fractional, abs=0.02) and integer > baseline - 0.06


def test_aggregated_counts_recover_probabilities():
    rng = np.random.default_rng(0)
    cells = np.indices((3, 2, 4)).reshape(3, -1).T.astype(float)
    probabilities = expit(0.5 * cells[:, 0] - 0.6 * cells[:, 1] * cells[:, 2])
    sizes = rng.integers(1000, 4000, len(cells))
    positive_counts = rng.binomial(sizes, probabilities)
    model = SparseMLPClassifier(random_state=0)
    model.fit(
        np.r_[cells, cells],
        np.repeat([1, 0], len(cells)),
        np.r_[positive_counts, sizes - positive_counts],
    )
    assert np.abs(model.predict_proba(cells)[:, 1] - probabilities).max() < 0.04


@pytest.mark.parametrize("n_classes", [0, 2, 5])
@pytest.mark.parametrize(("n_rows", "n_features"), [(100, 5), (500, 7), (3000, 7)])
def test_binary_features_are_not_overfitted(n_rows, n_features, n_classes):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((n_rows + 3000, n_features)) < 0.5)
    scores = X @ rng.normal(0, 0.6, (n_features, max(n_classes, 1)))
    scores += rng.gumbel(size=scores.shape)
    y = scores.argmax(axis=1) if n_classes else scores[:, 0]
    estimator_classes = (
        (SparseMLPClassifier, L1Classifier) if n_classes else (SparseMLPRegressor, L1Regressor)
    )
    models = estimator_classes[0](random_state=0), estimator_classes[1]()
    actual, linear = (
        log_loss(y[n_rows:], model.predict_proba(X[n_rows:]))
        if n_classes
        else 1 - model.score(X[n_rows:], y[n_rows:])
        for model in (model.fit(X[:n_rows], y[:n_rows]) for model in models)
    )
    assert actual < linear * (1.01 + 1 / np.sqrt(n_rows))


@pytest.mark.parametrize(
    ("n_rows", "n_columns"), [(100, 300), (100, 2000), (600, 600), (2500, 520)]
)
def test_sparse_signal_in_wide_data_matches_linear_model(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + 1000, n_columns))
    y = X[:, :4] @ [2, -2, 1, 1] + rng.normal(size=len(X))
    models = SparseMLPRegressor(random_state=0), L1Regressor()
    actual, linear = (m.fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:]) for m in models)
    assert actual > linear - 0.02


@pytest.mark.parametrize("seed", range(4))
def test_poisson_loss_with_few_claims_stays_near_constant(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3100, 8))
    y = (rng.random(len(X)) < 0.06) * rng.lognormal(7, 1.2, len(X))
    model = SparseMLPRegressor(loss="poisson", random_state=0).fit(X[:100], y[:100])
    actual, constant = (
        d2_tweedie_score(y[100:], predictions, power=1)
        for predictions in (model.predict(X[100:]), np.full(3000, y[:100].mean()))
    )
    assert actual > constant - 0.5


@pytest.mark.parametrize("n_columns", [5, 60])
def test_quantile_loss_with_many_columns_is_not_overfitted(n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, n_columns))
    truth = X[:, 0] * X[:, 1] + X[:, 2]
    y = truth + rng.normal(size=len(X))
    model = SparseMLPRegressor(loss="quantile", quantile=0.9, random_state=0)
    predictions = model.fit(X[:1000], y[:1000]).predict(X[1000:])
    assert np.mean(y[1000:] < predictions) == pytest.approx(0.9, abs=0.09)
    linear = L1Regressor(loss="quantile", quantile=0.9).fit(X[:1000], y[:1000]).predict(X[1000:])
    actual, linear = (mean_pinball_loss(y[1000:], p, alpha=0.9) for p in (predictions, linear))
    assert actual < 1.1 * linear


def test_random_labels_give_nearly_uniform_probabilities():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2100, 30)), rng.integers(7, size=2100)
    model = SparseMLPClassifier(random_state=0).fit(X[:100], y[:100])
    assert log_loss(y[100:], model.predict_proba(X[100:])) < 1.08 * np.log(7)


@pytest.mark.parametrize("words", [False, True])
def test_many_classes_on_wide_data_match_logistic_regression(words):
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 25
    if words:
        rates = 0.004 + 0.1 * (rng.random((25, 2000)) < 0.02)
        X = sparse.csr_array(rng.poisson(rates[y]).astype(float))
    else:
        X = 0.35 * rng.normal(size=(25, 120))[y] + rng.normal(size=(2000, 120))
    models = SparseMLPClassifier(random_state=0), LogisticRegression(max_iter=500)
    actual, reference = (m.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) for m in models)
    assert actual > reference - 0.03
    assert log_loss(y[1000:], models[0].predict_proba(X[1000:])) < np.log(25) / 2


@pytest.mark.parametrize("n_columns", [2, 12])
def test_interaction_without_main_effects_is_found(n_columns):
    X = np.random.default_rng(0).random((4000, n_columns))
    y = np.sin(4 * np.pi * X[:, -1]) * np.sin(4 * np.pi * X[:, -2])
    assert (
        SparseMLPRegressor(random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.8
    )


def test_few_noiseless_rows_are_fitted():
    x = np.linspace(0, 3, 9)[:, None]
    y = np.sin(x[:, 0])
    assert SparseMLPRegressor(random_state=0).fit(x, y).score(x, y) > 0.9


@pytest.mark.parametrize(("n_rows", "n_seeds"), [(1999, 4), (2000, 4), (65_535, 1), (65_536, 1)])
def test_checkerboard_is_found_for_every_seed(n_rows, n_seeds):
    X = np.random.default_rng(0).random((n_rows + 2000, 2))
    y = np.floor(5 * X).sum(axis=1) % 2
    for seed in range(n_seeds):
        model = SparseMLPClassifier(random_state=seed).fit(X[:n_rows], y[:n_rows])
        assert model.score(X[n_rows:], y[n_rows:]) > 0.9


@pytest.mark.parametrize(("n_rows", "size"), [(150, 20), (150, 60), (500, 60)])
def test_outlying_target_at_column_minimum_is_not_fitted(n_rows, size):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows + 3000, 6))
        y = X[:, 0] + 0.7 * X[:, 1] - 0.5 * X[:, 2] + 0.5 * rng.normal(size=len(X))
        y[X[:n_rows, 3].argmin()] += size
        actual, linear = (
            1 - model.fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:])
            for model in (SparseMLPRegressor(random_state=0), L1Regressor())
        )
        assert actual < 2 * linear


@pytest.mark.parametrize(("n_rows", "n_columns"), [(80, 15), (200, 40)])
def test_tweedie_loss_with_few_claims_stays_near_constant(n_rows, n_columns):
    scores = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows + 3000, n_columns))
        y = np.exp(0.5 * X[:, 0]) * rng.lognormal(size=len(X)) * (rng.random(len(X)) < 0.1)
        model = SparseMLPRegressor(loss="tweedie", random_state=0).fit(X[:n_rows], y[:n_rows])
        scores.append(d2_tweedie_score(y[n_rows:], model.predict(X[n_rows:]), power=1.5))
    assert min(scores) > -1 and np.median(scores) > -0.25
