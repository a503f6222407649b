"""GridCRF against brute force, its own optimality conditions, and a per-pixel model."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from sparsemlp import GridCRF
from sparsemlp._core.belief_propagation import Grid

ROW, COLUMN = np.mgrid[:32, :32]
SHAPES = {
    "cross": (abs(ROW - COLUMN) < 4) | (abs(ROW + COLUMN - 31) < 4),
    "disc": np.hypot(ROW - 16, COLUMN - 16) < 9,
    # In these, a site's neighbours determine its label, so pseudo-likelihood has no maximum.
    "half": ROW > 15,
    "square": (abs(ROW - 16) < 7) & (abs(COLUMN - 16) < 7),
    "chessboard": (ROW + COLUMN) % 2 == 0,
}


def make_noisy_images(shape="cross", n_images=3, seed=0):
    y = np.stack([SHAPES[shape]] * n_images)
    return y + 0.5 * np.random.default_rng(seed).normal(size=y.shape), y


def compute_exact_marginals(fields, vertical, horizontal):
    y = np.array(list(itertools.product([-1, 1], repeat=fields.size))).reshape(-1, *fields.shape)
    terms = y * fields, y[:, 1:] * y[:, :-1] * vertical, y[:, :, 1:] * y[:, :, :-1] * horizontal
    return np.tensordot(special.softmax(sum(t.sum(axis=(1, 2)) for t in terms) / 2), y > 0, 1)


@pytest.mark.parametrize(
    ("shape", "atol"), [((1, 1), 1e-12), ((1, 9), 1e-5), ((8, 1), 1e-5), ((3, 4), 0.03)]
)
def test_marginals_match_brute_force(shape, atol):
    model = GridCRF(edge_alpha=0.05).fit(*make_noisy_images())
    model.edge_intercept_, model.edge_coef_ = 1.0, np.array([-0.7])
    image = np.random.default_rng(1).normal(0.5, 0.6, shape)
    expected = compute_exact_marginals(
        model.node_intercept_ + model.node_coef_ * image,
        1 - 0.7 * np.abs(np.diff(image, axis=0)),
        1 - 0.7 * np.abs(np.diff(image, axis=1)),
    )
    assert_allclose(model.predict_proba([image])[0], np.dstack([1 - expected, expected]), atol=atol)


def test_propagation_is_exact_on_a_tree_inside_the_grid():
    rng = np.random.default_rng(0)
    fields, vertical, horizontal = (2 * rng.normal(size=s) for s in [(3, 4), (2, 4), (3, 3)])
    horizontal[[0, 2]] = 0
    grid = Grid(fields, vertical, horizontal)
    assert grid.propagate_messages(1e-12, 100)
    assert_allclose(
        grid.probabilities, compute_exact_marginals(fields, vertical, horizontal), atol=1e-10
    )


def test_extreme_fields_and_couplings_do_not_overflow():
    grid = Grid(np.kron([[1e9, -1e9]], np.ones((3, 3))), np.full((2, 6), 1e4), np.full((3, 5), 1e4))
    grid.propagate_messages(1e-6, 100)
    assert_allclose(grid.probabilities, np.kron([[1, 0]], np.ones((3, 3))), atol=1e-12)


@pytest.mark.parametrize("edge_feature_type", ["difference", "concatenate", "none"])
def test_unpenalized_fit_maximizes_reference_pseudo_likelihood(edge_feature_type):
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], size=(7, 9))
    X = 5 + 3 * rng.normal(size=(7, 9, 2)) + y[..., None]
    rows = []
    for site in np.ndindex(7, 9):
        total = 0
        for other in np.ndindex(7, 9):
            if np.abs(np.subtract(site, other)).sum() == 1:
                a, b = X[min(site, other)], X[max(site, other)]
                z = {"difference": abs(a - b), "concatenate": np.r_[a, b], "none": []}[
                    edge_feature_type
                ]
                total = total + y[other] * np.r_[1, z]
        rows.append(y[site] * np.r_[1, X[site], total])
    expected = optimize.minimize(
        lambda w: -special.log_expit(rows @ w).sum(), 0 * rows[0], tol=1e-7
    ).x
    model = GridCRF(0, edge_alpha=0, edge_features=edge_feature_type).fit([X], [y])
    actual = np.r_[model.node_intercept_, model.node_coef_, model.edge_intercept_, model.edge_coef_]
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_error_is_below_half_of_per_pixel_model(shape):
    (X, y), (X_test, y_test) = make_noisy_images(shape), make_noisy_images(shape, seed=1)
    pixels = LogisticRegression().fit(X.reshape(-1, 1), y.ravel())
    pixel_error = 1 - pixels.score(X_test.reshape(-1, 1), y_test.ravel())
    assert 1 - GridCRF().fit(X, y).score(X_test, y_test) < pixel_error / 2


def test_noise_features_get_zero_and_fit_is_scale_invariant():
    X, y = make_noisy_images()
    features = np.stack([X, np.random.default_rng(2).normal(size=X.shape), 0 * X + 0.1], axis=3)
    model = GridCRF(0.01).fit(features, y)
    assert_array_equal(model.node_coef_ != 0, [True, False, False])
    rescaled = features * [1e-12, 1e6, 1] + [0, 1e4, 0]
    other = GridCRF(0.01).fit(rescaled, y)
    assert_allclose(other.predict_proba(rescaled), model.predict_proba(features), atol=1e-4)


def test_different_image_sizes_and_string_labels_are_accepted():
    X, y = make_noisy_images()
    X, y = (
        [X[0], X[1, :20, 5:].astype(np.float32), X[2, :1, :1]],
        [y[0], y[1, :20, 5:], y[2, :1, :1]],
    )
    X[0].flags.writeable = False
    model = pickle.loads(pickle.dumps(GridCRF().fit(X, [np.where(a, "b", "a") for a in y])))
    for actual, expected in zip(model.predict(X), GridCRF().fit(X, y).predict(X), strict=True):
        assert_array_equal(actual == "b", expected)


def test_grid_search_prefers_edges_to_none():
    search = GridSearchCV(GridCRF(), {"edge_alpha": [10.0, "auto"]}, cv=2).fit(
        *make_noisy_images(n_images=4)
    )
    assert search.best_params_ == {"edge_alpha": "auto"}


def test_invalid_input_raises_and_leaves_model_unfitted():
    X, y = make_noisy_images()
    model = GridCRF()
    for images, labels, message in [
        (X[0], y[0], r"pass \[image\]"),
        ([], [], "at least one image"),
        (X, y[:2], "3 images, but y has 2"),
        (X, y[:, 1:], "its labels have"),
        (X, 0 * y, "exactly two labels"),
        (np.where(y, np.nan, X), y, "NaN"),
        ([X[0], np.dstack([X[1], X[1]])], y[:2], "one number of features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(images, labels)
    with pytest.raises(NotFittedError):
        model.predict(X)
    with pytest.raises(ValueError, match="edge_features must be"):
        GridCRF(edge_features="sum").fit(X, y)
    with pytest.raises(ValueError, match="2 features at a site"):
        model.fit(X, y).predict(np.stack([X, X], axis=3))
    with pytest.warns(ConvergenceWarning, match="max_sweeps"):
        model.set_params(max_sweeps=1).predict(X)
