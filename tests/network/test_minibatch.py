"""The default trainer's parts, each against a direct computation."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._core.training.backfitting import FOLD_COUNT, Backfitter
from sparsemlp._data.dataset import ReadOptions, read_dataset
from sparsemlp._families import Logistic, Softmax, Squared
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._network.validated.config import TrainingConfig, ValidatedOptions
from sparsemlp._network.validated.conversion import convert_to_layers
from sparsemlp._network.validated.extrapolation import extrapolate_time
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._network.validated.member import Architecture, Member
from sparsemlp._network.validated.problem import iter_problems
from sparsemlp._network.validated.pruning import UnitPruner
from sparsemlp._network.validated.training_data import prepare_training_data

ROW_COUNT = 96


def make_member(storage, class_count, hidden, activation, curve_leaks):
    """Return an untrained member whose batch holds all rows, and its problem."""
    rng = np.random.default_rng(0)
    if storage == "frame":
        X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3))).add_prefix("x")
        X["small"] = pd.Categorical(rng.integers(3, size=ROW_COUNT))
        X["large"] = pd.Categorical(rng.integers(14, size=ROW_COUNT))
    else:
        columns = sparse.random_array((ROW_COUNT, 400), density=0.03, rng=rng)
        X = sparse.hstack([rng.normal(size=(ROW_COUNT, 2)), columns], format="csr")
    y = np.arange(ROW_COUNT) % class_count if class_count else rng.uniform(size=ROW_COUNT)
    family = Softmax(class_count) if class_count else Squared()
    options = ReadOptions("test", Logistic if class_count else Squared)
    dataset = read_dataset(X, y, rng.uniform(1, 2, ROW_COUNT), None, options).encode()

    data = prepare_training_data(dataset, ValidatedOptions())
    (problem,) = iter_problems(data, family)
    architecture = Architecture(
        data.basis, hidden, problem.output_count, activation, data.term_directions, curve_leaks
    )
    member = Member(architecture, problem.constant, ROW_COUNT, TrainingConfig(), rng)
    member.parameters[: architecture.layout.blocks[-1]] += 0.05
    member.trainer.set_data(data.inputs, problem.training_loss, data.final_rows)
    return member, problem


def compute_float64_scores(member, problem, parameters):
    architecture = member.architecture
    layers = convert_to_layers(
        member.build_network(parameters), problem.data, architecture.activation
    )
    return layers.compute_outputs(problem.data.rows.X)[0]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("storage", ["frame", "sparse"])
@pytest.mark.parametrize(
    ("class_count", "hidden", "activation"),
    [(0, (16,), "squareplus"), (5, (19, 7), "tanh"), (3, (32, 16), "logistic")],
)
@pytest.mark.parametrize("curve_leaks", [(0, 0), (0, 0.1, 0.3, 0.7)])
def test_gradient_matches_finite_differences(storage, class_count, hidden, activation, curve_leaks):
    member, problem = make_member(storage, class_count, hidden, activation, curve_leaks)
    layout, loss = member.architecture.layout, problem.build_loss(problem.response)
    member.trainer.compute_gradient()

    edges = [*layout.weights, layout.scales, layout.increments[0], *layout.blocks]
    for start, stop in itertools.pairwise(edges):
        gradient = member.trainer.gradient[start:stop].astype(np.float64)
        step = np.zeros_like(member.parameters)
        step[start:stop] = 3e-3 * gradient / np.linalg.norm(gradient)
        higher, lower = (
            loss.compute_derivatives(compute_float64_scores(member, problem, parameters))[0]
            for parameters in (member.parameters + step, member.parameters - step)
        )
        assert (higher - lower) / 2 == pytest.approx(gradient @ step[start:stop], rel=0.01)


@pytest.mark.parametrize("storage", ["frame", "sparse"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("curve_leaks", [(0, 0), (0, 0.1, 0.3, 0.7)])
def test_converted_layers_reproduce_trainer_scores(storage, activation, curve_leaks):
    member, problem = make_member(storage, 4, (16, 5), activation, curve_leaks)
    expected = member.compute_scores(member.parameters, problem.data.inputs, np.arange(ROW_COUNT))
    assert_allclose(compute_float64_scores(member, problem, member.parameters), expected, atol=1e-4)


def test_backfitting_sweep_gives_random_walk_posterior_in_each_fold():
    rng = np.random.default_rng(0)
    bins = rng.integers(12, size=(1, 300), dtype=np.int32)
    weights = (rng.random((300, FOLD_COUNT)) + 0.5).astype(np.float32)
    y, step_variances = np.sin(bins[0]) + rng.normal(size=300), rng.random(12) + 0.1
    values, (variances, gains) = np.zeros((12, FOLD_COUNT)), np.zeros((2, 1, FOLD_COUNT))
    residuals = np.repeat(y[:, None], FOLD_COUNT, axis=1).astype(np.float32)
    noises, min_gains = np.full(FOLD_COUNT, 0.7), np.zeros(FOLD_COUNT)
    backfitter = Backfitter(bins, np.array([0, 12]), 1, np.zeros(12), step_variances)
    backfitter.sweep(weights, residuals, noises, min_gains, values, variances, gains)

    differences = np.diff(np.eye(12), axis=0)
    for fold, own_weights in enumerate(weights.T):
        prior = differences.T @ (differences / (variances[0, fold] * step_variances[1:, None]))
        precision = prior + np.diag(np.bincount(bins[0], own_weights) / 0.7)
        expected = np.linalg.solve(precision, np.bincount(bins[0], own_weights * y) / 0.7)
        assert_allclose(values[:, fold], expected, atol=1e-5)


def make_pruner(keeps_signs):
    """Return a pruner whose network reads the rows' inputs as its effects, and those inputs."""
    rng = np.random.default_rng(0)
    X, first = rng.normal(size=(500, 3)), rng.normal(size=(3, 8))
    biases, weights = rng.normal(size=8), rng.normal(size=(8, 1))
    network = KnotNetwork(first, np.zeros((3, 1)), [biases], [weights], np.zeros(1))
    return UnitPruner(network, X @ first + biases, "tanh", np.full(500, 1 / 500), keeps_signs), X


def compute_outputs(network, X):
    units = np.tanh(X @ network.unit_effects + network.biases[0])
    return (units @ network.weights[0] + X @ network.direct_effects + network.intercepts)[:, 0]


def test_pruning_one_unit_equals_best_least_squares_refit():
    pruner, X = make_pruner(keeps_signs=False)
    pruned, original = pruner.prune(0.0, max_units=7), compute_outputs(pruner.network, X)
    design = np.c_[np.tanh(pruner.sums), X, np.ones(500)]
    errors = [np.linalg.lstsq(np.delete(design, unit, 1), original)[1] for unit in range(8)]
    actual = np.square(compute_outputs(pruned.network, X) - original).sum()
    assert actual == pytest.approx(np.min(errors), rel=0.01)
    assert pruned.excess_loss == pytest.approx(actual / 500 / 2, rel=0.05)


def test_pruning_keeps_signs_and_larger_alpha_leaves_fewer_units():
    pruner, _ = make_pruner(keeps_signs=True)
    results = [pruner.prune(alpha) for alpha in np.linspace(0, pruner.max_alpha, 12)]
    counts = [len(result.units) for result in results]
    assert counts == sorted(counts, reverse=True)
    assert (counts[0], counts[-1]) == (8, 0)
    for result in results:
        assert (result.network.weights[0] * pruner.network.weights[0][result.units] > 0).all()


@pytest.mark.parametrize(
    ("make_effects", "expected"),
    [
        (lambda times, noise: 3 * times + 0.1 * noise, 3.0),
        (lambda times, noise: noise + 4 * (times == 1), 0.0),
        (lambda times, noise: 2.0 * (times > 0.3) + 0.1 * noise, 2.0),
    ],
    ids=["trend", "noise", "level shift"],
)
def test_time_effects_continue_with_trend_or_level(make_effects, expected):
    knots = np.r_[-3, np.linspace(0, 1, 80), 4]
    effects = make_effects(knots, np.random.default_rng(0).normal(size=82))[:, None]
    future = extrapolate_time(knots, np.arange(1, 81), effects, np.ones(1), [])[2]
    assert future[-2, 0] == pytest.approx(expected, abs=0.4)


def test_identifier_category_is_removed_and_useful_category_stays():
    used_counts = np.zeros(3, int)
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x, stores = rng.normal(size=2000), rng.integers(25, size=2000)
        customers = pd.Categorical(rng.integers(300, size=2000))
        X = pd.DataFrame({"x": x, "store": pd.Categorical(stores), "customer": customers})
        y = x * rng.normal(size=25)[stores] + 0.5 * rng.normal(size=2000)
        used_counts += SparseMLPRegressor(random_state=seed).fit(X, y).get_support()
    assert used_counts[:2].tolist() == [6, 6]
    assert used_counts[2] <= 1


def test_class_weights_alone_do_not_make_a_table_of_counts():
    X = np.repeat(np.random.default_rng(0).normal(size=(30, 4)), 2, axis=0)
    model = SparseMLPClassifier(class_weight={1: 3}, random_state=0).fit(X, np.arange(60) % 2)
    assert_allclose(model.predict_proba(X)[:, 1], 0.75, atol=0.02)
