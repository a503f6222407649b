"""The second-order trainer's parts, each against a direct computation."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import KFold, cross_val_predict

from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._data.dataset import ReadOptions, read_dataset
from sparsemlp._families import Squared
from sparsemlp._network.second_order import SolverOptions, prepare_task
from sparsemlp._network.second_order.evidence import create_initial_state, update_penalties
from sparsemlp._network.second_order.initialization import draw_weights
from sparsemlp._network.second_order.state import TrainingContext
from sparsemlp._network.second_order.training import train_and_resize, train_until_converged
from sparsemlp._network.second_order.units import propose_units, prune_units
from tests.helpers.network_reference import make_nonlinear_data

PLAIN = {"curves": False, "random_state": 0}


def train_state(X, y, unit_count, **options):
    """Return the converged state of a network that starts with `unit_count` units."""
    options = SolverOptions(tol=1e-3, standardize=False, **options)
    dataset = read_dataset(X, y, None, None, ReadOptions("test", Squared))
    data = prepare_task(dataset, Squared(), options, cv=()).data
    context = TrainingContext(options, np.random.default_rng(0))
    weights = draw_weights(data, (unit_count,), "tanh", context.rng)
    return train_until_converged(create_initial_state(context, data, weights))


def compute_activations(state, weights):
    return np.tanh(state.data.X @ weights.layers[0][:-1] + weights.layers[0][-1])


def compute_outputs(state, weights):
    return compute_activations(state, weights) @ weights.layers[1][:-1, 0] + weights.layers[1][-1]


@pytest.mark.parametrize(
    "step", [train_until_converged, train_and_resize, lambda state: update_penalties(state, 0)]
)
def test_training_step_does_not_modify_its_state(step):
    state = train_state(*make_nonlinear_data(), 4)
    vector, penalties = state.weights.to_vector(), state.penalties
    step(state)
    assert_array_equal(state.weights.to_vector(), vector)
    assert state.penalties == penalties
    with pytest.raises(FrozenInstanceError):
        state.loss = 0


def test_degrees_of_freedom_match_exact_gauss_newton_matrix():
    state = train_state(*make_nonlinear_data(1000), 6)
    X, output_weights = state.data.X, state.weights.layers[1][:-1, 0]
    derivatives = (1 - compute_activations(state, state.weights) ** 2) * output_weights
    jacobian = (X[:, :, None] * derivatives[:, None]).reshape(len(X), -1)
    eigenvalues = np.linalg.eigvalsh(jacobian.T @ jacobian / len(X))
    for decay in 1e-4, 1e-2, 1:
        penalties = replace(state.penalties, hidden_decay=decay)
        actual = state.curvature.estimate_degrees_of_freedom(penalties).layers[0]
        assert actual == pytest.approx(np.sum(eigenvalues / (eigenvalues + decay)), rel=0.15)


def test_converged_penalties_are_fixed_point_of_evidence_update():
    state = train_state(*make_nonlinear_data(1000), 12)
    hidden, output = (layer[:-1] for layer in state.weights.layers)
    gamma = state.curvature.estimate_degrees_of_freedom(state.penalties).layers[0]
    scale = state.noise_variance / len(state.data.X)
    expected = [gamma / np.square(hidden).sum(), (gamma + len(output)) / np.abs(output).sum()]
    actual = [state.penalties.hidden_decay / scale, state.penalties.alpha / scale]
    assert_allclose(actual, expected, rtol=0.25)


@pytest.mark.parametrize("noise_std", [0.1, 0.5, 2])
def test_evidence_recovers_noise_variance(noise_std):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    state = train_state(X, np.sin(2 * X[:, 0]) + noise_std * rng.normal(size=len(X)), 12)
    assert state.noise_variance == pytest.approx(noise_std**2, rel=0.1)


def test_proposed_unit_reduces_loss():
    state = train_state(*make_nonlinear_data(), 1, alpha=1e-4, hidden_decay=1e-5)
    weights, gain = propose_units(state.curvature, state.penalties, [1], state.context.rng)
    residuals = compute_outputs(state, weights) - state.data.response.targets[0]
    assert weights.widths == (2,) and gain > 0
    assert np.mean(residuals**2) / 2 < state.loss


def test_units_are_added_only_if_they_reduce_objective():
    X, y = make_nonlinear_data()
    small = train_state(X, y, 1, alpha=1e-3, hidden_decay=1e-4)
    grown = train_and_resize(small)
    assert grown.weights.widths > (1,) and grown.objective < small.objective
    sufficient = train_state(X, np.tanh(X[:, 0]), 1, alpha=1e-2, hidden_decay=1e-3)
    assert train_and_resize(sufficient).weights.widths == (1,)


def test_pruning_duplicate_unit_preserves_outputs():
    state = train_state(*make_nonlinear_data(), 3)
    duplicate = state.weights.layers[0][:, :1]
    padded = state.with_weights(state.weights.add_units(0, duplicate, np.array([[0.7]]), 0))
    pruned = prune_units(padded.curvature, [1])
    assert pruned.widths == state.weights.widths
    assert_allclose(
        compute_outputs(state, pruned), compute_outputs(state, padded.weights), atol=1e-3
    )


def test_pruning_equals_best_least_squares_refit():
    state = train_state(*make_nonlinear_data(), 5)
    outputs = compute_outputs(state, state.weights)
    basis = np.c_[compute_activations(state, state.weights), np.ones(len(outputs))]
    units = range(state.weights.widths[0])
    expected = min(np.linalg.lstsq(np.delete(basis, unit, 1), outputs)[1][0] for unit in units)
    actual = np.square(compute_outputs(state, prune_units(state.curvature, [1])) - outputs).sum()
    assert actual == pytest.approx(expected, rel=1e-3)


def test_validation_loss_matches_cross_val_predict():
    X, y = make_nonlinear_data(400, noise=0.4)
    model = SparseMLPRegressor(0.01, hidden_decay=0.003, cv=KFold(4), **PLAIN)
    expected = np.mean((cross_val_predict(model, X, y, cv=KFold(4)) - y) ** 2) / 2
    assert model.fit(X, y).validation_loss_ == pytest.approx(expected, rel=0.1)


def test_validation_rejects_network_that_memorizes_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(8)
    X = rng.normal(size=(60, 5))[groups] + 0.3 * rng.normal(size=(len(groups), 5))
    y = rng.normal(size=60)[groups]
    X_test = rng.normal(size=(1000, 5))
    assert SparseMLPRegressor(**PLAIN).fit(X, y).predict(X_test).var() > 0.2
    assert SparseMLPRegressor(**PLAIN).fit(X, y, groups=groups).predict(X_test).var() < 0.05


@pytest.mark.parametrize("shape", [(12, 3), (60, 3), (300, 40), (50, 500)])
def test_plain_network_on_noise_is_nearly_constant(shape):
    variances = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, X_test = rng.normal(size=(2, *shape))
        model = SparseMLPRegressor(**PLAIN).fit(X, rng.normal(size=len(X)))
        variances.append(model.predict(X_test).var())
    # With more columns than rows, noise resembles a weak signal in every column.
    assert np.median(variances) < (0.15 if shape[1] > shape[0] else 0.05)


@pytest.mark.parametrize("outlier", [30, 1e9])
def test_plain_network_with_huber_loss_ignores_outliers(outlier):
    X, y = make_nonlinear_data(500)
    corrupted = np.where(np.arange(500) % 25 == 0, outlier, y)
    assert SparseMLPRegressor(loss="huber", **PLAIN).fit(X, corrupted).score(X, y) > 0.8


@pytest.mark.parametrize("curves", [True, False])
def test_two_by_two_table_of_counts_recovers_probabilities(curves):
    cells = np.indices((2, 2)).reshape(2, -1).T.astype(float)
    expected = expit(cells @ [1.0, -0.5] - 0.5)
    counts = np.array([900, 2000, 1500, 3000]) * [expected, 1 - expected]
    model = SparseMLPClassifier(curves=curves, random_state=0)
    model.fit(np.r_[cells, cells], np.repeat([1, 0], 4), counts.round().ravel())
    assert_allclose(model.predict_proba(cells)[:, 1], expected, atol=0.03)
