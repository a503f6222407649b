"""Networks along a grid of `alpha` or `input_alpha`, from either trainer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparsemlp._network.input_selection import InputRanking
from sparsemlp._network.problem import NetworkProblem
from sparsemlp._network.results import TrainedNetwork, TrainedPath
from sparsemlp._network.routing import (
    correct_selection_bias,
    get_column_mask,
    prepare_second_order_task,
    prune_network,
    refit_on_columns,
    run_validated_trainer,
    select_columns,
)
from sparsemlp._network.second_order import train_path
from sparsemlp._network.second_order.path import MAX_FILLED_SIZE
from sparsemlp._network.validated.trainer import ValidatedNetwork
from sparsemlp._validation import Array


def fit_path(
    problem: NetworkProblem,
    grid: int | Array,
    along: str = "units",
    on_point: Callable[[], object] = lambda: None,
    fill_sizes: bool = False,
    validate: bool = True,
) -> TrainedPath:
    """Return a network for each of `grid`: descending penalties, or the number of them.

    `fill_sizes` appends small networks of the sizes that the grid skips, and ensures a
    training loss for each point. Without `validate`, the second-order trainer skips its folds.
    """
    selector = None
    if problem.options.input_alpha is None:
        problem, selector = select_columns(problem)
    options, validated = problem.options, run_validated_trainer(problem)
    if not options.allows_validated_trainer or validated is None:
        path = _train_second_order(problem, validated, grid, along, on_point, fill_sizes, validate)
    elif along == "inputs" and options.refit:
        path = _refit_along_inputs(problem, validated, grid, on_point, fill_sizes)
    elif along == "units" and options.input_alpha == 0:
        path = _prune_along_units(problem, validated, grid, on_point, fill_sizes)
    else:
        path = _train_second_order(problem, validated, grid, along, on_point, fill_sizes, validate)

    networks = [correct_selection_bias(network, selector or validated) for network in path.networks]
    if fill_sizes and validated is not None:
        for index, network in enumerate(networks[: len(path.alphas)]):
            if np.isnan(network.training_loss):
                loss = validated.compute_training_loss(network.layers)
                networks[index] = replace(network, training_loss=loss)
    return path._replace(networks=networks)


def _train_second_order(
    problem: NetworkProblem,
    validated: ValidatedNetwork | None,
    grid: int | Array,
    along: str,
    on_point: Callable[[], object],
    fill_sizes: bool,
    validate: bool,
) -> TrainedPath:
    if not validate:
        problem = replace(problem, cv=(), validation_data=None)
    task = prepare_second_order_task(problem, validated)
    return train_path(task, problem.seed, grid, along, on_point, fill_sizes)


def _prune_along_units(
    problem: NetworkProblem,
    validated: ValidatedNetwork,
    grid: int | Array,
    on_point: Callable[[], object],
    fill_sizes: bool,
) -> TrainedPath:
    """Prune one validated network at each `alpha`. The automatic `alpha` ranks first."""
    automatic = prune_network(problem, validated, None)
    # If no unit helps, every alpha gives the same network.
    max_alpha = validated.max_alpha or 1.0
    center = automatic.alpha or max_alpha
    alphas = np.geomspace(max_alpha, center / 4, grid) if isinstance(grid, int) else grid
    center_index = int(np.abs(np.log((alphas + 1e-300) / center)).argmin())
    if isinstance(grid, int):
        alphas[center_index] = center

    networks = []
    for alpha in alphas.tolist():
        is_automatic = alpha == automatic.alpha
        networks.append(automatic if is_automatic else prune_network(problem, validated, alpha))
        on_point()
    if fill_sizes and center < max_alpha:
        finer_alphas = np.geomspace(max_alpha, center, 3 * MAX_FILLED_SIZE).tolist()
        finer = (prune_network(problem, validated, alpha) for alpha in finer_alphas)
        networks += {len(network.layers.coefs[-1]): network for network in finer}.values()

    ranks = np.array([network.validation_loss for network in networks])
    ranks[center_index], ranks[center_index + 1 : len(alphas)] = -np.inf, np.inf
    return TrainedPath(alphas, networks, ranks)


def _refit_along_inputs(
    problem: NetworkProblem,
    validated: ValidatedNetwork,
    grid: int | Array,
    on_point: Callable[[], object],
    fill_sizes: bool,
) -> TrainedPath:
    """Refit the default network on the columns that the group lasso keeps at each penalty."""
    lasso_problem = problem.with_options(refit=False)
    path = _train_second_order(lasso_problem, validated, grid, "inputs", lambda: None, False, False)
    masks = [get_column_mask(problem, network) for network in path.networks]
    if fill_sizes:
        ranking = InputRanking(problem, validated.iter_fold_models())
        max_count = min(len(ranking.labels), MAX_FILLED_SIZE)
        masks += [ranking.get_column_mask(count) for count in range(1, max_count + 1)]

    refitted: dict[bytes, TrainedNetwork] = {}
    for index, mask in enumerate(masks):
        if mask.tobytes() not in refitted:
            refitted[mask.tobytes()] = refit_on_columns(problem, mask)
        if index < len(path.alphas):
            on_point()
    networks = [refitted[mask.tobytes()] for mask in masks]
    ranks = np.array([network.validation_loss for network in networks])
    return TrainedPath(path.alphas, networks, ranks)
