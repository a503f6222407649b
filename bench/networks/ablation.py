"""The effect of each second-order tuning constant: python -m bench.networks.ablation [FIELD ...]

Each row changes one field of `TuningConfig`, and gives geometric means of ratios to the default.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss, mean_squared_error

from bench.networks.common import Split, iter_splits
from bench.reporting import compute_geometric_mean, print_header, print_row
from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._data.dataset import read_dataset
from sparsemlp._model.predictor import Predictor
from sparsemlp._network.second_order import SolverOptions, prepare_task, train_network
from sparsemlp._network.second_order.options import TuningConfig

# For each field, a value that disables its mechanism or is far from the default.
ABLATIONS = {
    "initial_width": 6,
    "max_initial_weights": 10**9,
    "min_subsample_rows": 10**9,
    "stage_steps": 200,
    "damping": 0.001,
    "initial_noise_fraction": 1.0,
    "max_update_factor": 100.0,
    "penalty_tolerance": 1.0,
    "saturation_fraction": 2.0,
    "min_growth_gain": 1e9,
    "max_pruning_cost": 0.0,
    "penalty_ratio": 1.0,
    "min_validation_rows": 10**9,
    "fold_tol": 0.0,
}


def generate_splits(seed_count: int) -> Iterator[Split]:
    for name in ("housing", "auto_mpg", "pima", "australian", "cpu_small"):
        yield from iter_splits(name, seed_count)
    digits, labels = load_digits(return_X_y=True)
    yield Split(digits[::3], digits[1::3], labels[::3], labels[1::3], False, 0)

    # Row count, column count, noise level and the degrees of freedom of the Student's t noise.
    shapes = [(300, 4, 0.1, 30), (2000, 3, 0.01, 30), (200, 6, 1.0, 2), (150, 4000, 0.3, 30)]
    for row_count, column_count, noise, tail in [*shapes, (20_000, 8, 0.3, 30)]:
        for seed in range(seed_count if row_count < 10_000 else 1):
            rng = np.random.default_rng(seed)
            X = rng.normal(size=(row_count + 1000, column_count))
            y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
            y += noise * rng.standard_t(np.where(np.arange(len(y)) < row_count, tail, 30))
            yield Split(X[:row_count], X[row_count:], y[:row_count], y[row_count:], True, seed)


def measure_fit(split: Split, config: TuningConfig) -> tuple[float, float, float]:
    """Return the test loss, the processor seconds and one more than the unit count."""
    estimator: Any = SparseMLPRegressor() if split.is_regression else SparseMLPClassifier()
    parameters = vars(estimator)
    data = read_dataset(split.X, split.y, None, None, estimator._make_read_options(parameters))
    family = estimator._read_family(parameters, data)

    start = time.process_time()
    task = prepare_task(data, family, SolverOptions(config=config))
    layers = train_network(task, split.seed).layers
    seconds = time.process_time() - start

    scores = Predictor(data.encoder, (layers,)).compute_scores(split.X_test)
    if split.is_regression:
        loss = mean_squared_error(split.y_test, scores[0])
    else:
        loss = log_loss(split.y_test, family.compute_probabilities(scores))
    return loss, seconds, 1 + len(layers.intercepts[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", default=list(ABLATIONS))
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()

    problems, default = list(generate_splits(arguments.seeds)), TuningConfig()
    baseline = np.array([measure_fit(split, default) for split in problems])
    print_header("Field", "Value", "Loss", "Worst loss", "Time", "Worst time", "Units")
    for name in arguments.fields:
        changes: dict[str, Any] = {name: ABLATIONS[name]}
        results = [measure_fit(split, replace(default, **changes)) for split in problems]
        losses, seconds, units = (np.array(results) / baseline).T
        ratios = (
            compute_geometric_mean(losses),
            losses.max(),
            compute_geometric_mean(seconds),
            seconds.max(),
        )
        print_row(
            name,
            changes[name],
            *(f"{ratio:.2f}" for ratio in (*ratios, compute_geometric_mean(units))),
        )


if __name__ == "__main__":
    main()
