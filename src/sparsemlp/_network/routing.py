"""Which trainer fits a network, and how the two combine for input selection."""

from dataclasses import replace

import numpy as np

from sparsemlp._features.curves import Curves, get_run_indices
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from sparsemlp._network.ensemble.distillation import train_distilled
from sparsemlp._network.input_selection import InputRanking
from sparsemlp._network.problem import NetworkProblem
from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.results import TrainedNetwork
from sparsemlp._network.second_order import Task, prepare_task, train_network
from sparsemlp._network.validated.trainer import (
    ValidatedNetwork,
    make_basic_curves,
    train_validated,
)
from sparsemlp._validation import Array


def fit_network(
    problem: NetworkProblem,
    initial_layers: Layers | None = None,
    on_progress: StepCallback | None = None,
) -> TrainedNetwork:
    """Return the network that the options call for. Only the second-order trainer starts warm."""
    options = problem.options
    if options.input_alpha is None:
        problem, selector = select_columns(problem)
        return correct_selection_bias(fit_network(problem, initial_layers, on_progress), selector)

    uses_default_trainer = options.allows_validated_trainer and options.input_alpha == 0
    validated = run_validated_trainer(problem, on_progress if uses_default_trainer else None)
    if validated is not None and uses_default_trainer:
        return prune_network(problem, validated, options.alpha)

    refits_validated = options.refit and options.allows_validated_trainer and validated is not None
    task = prepare_second_order_task(
        problem.with_options(refit=options.refit and not refits_validated), validated
    )
    network = train_network(task, problem.seed, initial_layers, on_progress, options.n_networks)
    if refits_validated:
        network = refit_on_columns(problem, get_column_mask(problem, network), on_progress)
    return correct_selection_bias(network, validated)


def run_validated_trainer(
    problem: NetworkProblem, on_progress: StepCallback | None = None
) -> ValidatedNetwork | None:
    """Return None if the network has no curves, or if there are too few rows for validation."""
    if not problem.options.curves:
        return None
    options = problem.to_validated_options()
    # The full-batch trainer takes only the curves from here, and has its own `n_networks`.
    is_final = problem.options.allows_validated_trainer and problem.options.input_alpha == 0
    is_distilled = is_final and options.n_networks > 1 and all(options.max_units)
    train = train_distilled if is_distilled else train_validated
    return train(problem.data, problem.family, options, problem.seed, on_progress)


def prune_network(
    problem: NetworkProblem, validated: ValidatedNetwork, alpha: float | None
) -> TrainedNetwork:
    """Return the network at `alpha`, without the training loss, which only a path needs."""
    pruned = validated.prune(alpha, problem.options.l1_ratio)
    return TrainedNetwork(
        pruned.layers,
        pruned.alpha,
        validated.hidden_decay,
        np.asarray(validated.loss_curve),
        validated.converged,
        np.nan,
        validated.validation_loss + pruned.excess_loss,
        validated.out_of_fold,
    )


def prepare_second_order_task(problem: NetworkProblem, validated: ValidatedNetwork | None) -> Task:
    """Return the task whose fixed inputs are the curves of `validated`, if the options have any."""
    curves = None
    if validated is not None:
        curves = _rescale_curves(problem, validated.prune(None, 1.0).layers)
    elif problem.options.curves:
        curves = make_basic_curves(problem.data)
    return prepare_task(
        problem.data,
        problem.family,
        problem.options.to_solver_options(),
        curves,
        problem.directions,
        problem.group_labels,
        problem.column_mask,
        problem.cv,
        problem.validation_data,
    )


def get_column_mask(problem: NetworkProblem, network: TrainedNetwork) -> Array:
    """Return a mask of the user's columns in the groups that `network` reads."""
    used_columns = Predictor(problem.data.encoder, (network.layers,)).used_columns
    return np.isin(problem.group_labels, problem.group_labels[used_columns])


def refit_on_columns(
    problem: NetworkProblem,
    column_mask: Array,
    on_progress: StepCallback | None = None,
) -> TrainedNetwork:
    """Return a new fit on these columns, without an input penalty."""
    problem = replace(problem, column_mask=column_mask).with_options(input_alpha=0.0, refit=False)
    return fit_network(problem, None, on_progress)


def correct_selection_bias(
    network: TrainedNetwork, validated: ValidatedNetwork | None
) -> TrainedNetwork:
    """Return `network` with the out-of-fold results of `validated`, if those are worse.

    The curves and columns of `network` were chosen on all rows, so its own are optimistic.
    """
    if validated is None or network.validation_loss >= validated.validation_loss:
        return network
    out_of_fold = validated.out_of_fold
    return replace(network, validation_loss=validated.validation_loss, out_of_fold=out_of_fold)


def select_columns(problem: NetworkProblem) -> tuple[NetworkProblem, ValidatedNetwork | None]:
    """Return the problem on the columns of `input_alpha="auto"`, and the fit that chose them.

    The default trainer selects the columns, whichever trainer then fits them.
    """
    selector = run_validated_trainer(problem.with_options(curves=True, n_networks=1))
    if selector is not None:
        ranking = InputRanking(problem, selector.iter_fold_models())
        problem = replace(
            problem, column_mask=ranking.get_column_mask(ranking.select_group_count())
        )
    return problem.with_options(input_alpha=0.0, refit=False), selector


def _rescale_curves(problem: NetworkProblem, layers: Layers) -> Curves:
    """Return the curves of `layers`, scaled so that one decay suits them all.

    Within a column the scales are proportional to the curves' weights, and between columns to the
    roots of their largest weights. The curves of a constrained column become increasing, with a
    range like that of a standardized value.
    """
    curves = layers.curves
    assert curves is not None
    term_indices = np.arange(len(curves.widths))
    input_terms = np.repeat(term_indices, curves.widths)

    norms = np.linalg.norm(np.hstack([layers.coefs[0], _standardize_direct(layers)]), axis=1)
    max_norms = np.zeros(len(term_indices))
    np.maximum.at(max_norms, input_terms, norms)
    scales = norms / (np.sqrt(max_norms[input_terms] * norms.max(initial=0)) + 1e-300)

    if problem.directions is not None:
        changes = [term.values[-1] - term.values[0] for term in curves.iter_terms()]
        changes_by_input = np.concatenate([np.zeros(0), *changes])
        is_constrained = (problem.directions[curves.input_sources] != 0) & (changes_by_input != 0)
        scales[is_constrained] = 4 / changes_by_input[is_constrained]

    value_inputs = get_run_indices(curves.widths, np.repeat(term_indices, curves.sizes))
    return replace(curves, values=curves.values * scales[value_inputs])


def _standardize_direct(layers: Layers) -> Array:
    """Return the direct weights with a largest value of 1 for each output, whatever y's units."""
    assert layers.direct is not None
    return np.asarray(layers.direct / (np.abs(layers.direct).max(axis=0, initial=0) + 1e-300))
