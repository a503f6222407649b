"""Against scikit-learn's networks. The arguments are {default,cv,deep} [SET ...]."""

import sys
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor

import sparsemlp
from bench.datasets import SETS, Unavailable
from bench.networks.common import Split, iter_splits, measure_fit_seconds
from bench.reporting import compute_geometric_mean, print_header, print_row

DENSE_SETS = [name for name, s in SETS.items() if s.shape[1] <= 200 and s.task != "image"]
STUDIES = {
    "default": DENSE_SETS,
    "cv": ["housing", "auto_mpg", "concrete", "pima", "australian", "wdbc"],
    "deep": [
        "housing", "cpu_small", "auto_mpg", "concrete", "kin8nm", "power_plant", "pima",
        "australian", "ionosphere", "spambase", "vehicle", "vowel", "satellite", "waveform21",
    ],
}  # fmt: skip
GRID = {"hidden_layer_sizes": [2, 5, 10, 20, 40], "alpha": [1e-3, 1e-2, 0.1, 1, 3, 10]}


def make_model_pair(study: str, split: Split) -> tuple[Any, Any]:
    class_name = "Regressor" if split.is_regression else "Classifier"
    network = getattr(sparsemlp, f"SparseMLP{class_name}{'CV' * (study == 'cv')}")(
        random_state=split.seed
    )
    baseline = (MLPRegressor if split.is_regression else MLPClassifier)(random_state=split.seed)
    if study == "cv":
        baseline = GridSearchCV(baseline.set_params(solver="lbfgs", activation="tanh"), GRID)
    elif study == "deep":
        network.set_params(max_units=(64, 64))
        baseline.set_params(hidden_layer_sizes=(64, 64))
    return network, baseline


def get_split_count(study: str, name: str) -> int:
    """Small sets are noisy and quick, so they get more."""
    size = int(np.searchsorted([1100, 10_000], SETS[name].shape[0]))
    return {"default": (20, 4, 2), "cv": (3, 1, 1), "deep": (8, 2, 1)}[study][size]


def count_weights(model: Any) -> int:
    model = getattr(model, "best_estimator_", model)
    return sum(array.size for array in (*model.coefs_, *model.intercepts_))


def measure_dataset(study: str, name: str) -> np.ndarray:
    """Both models' mean seconds, error and weights, then the units and the errors' difference.

    The last is in standard errors over the splits, or NaN if there are fewer than four.
    """
    runs = []
    for split in iter_splits(name, get_split_count(study, name)):
        models = make_model_pair(study, split)
        seconds = [measure_fit_seconds(model, split) for model in models]
        errors = [split.compute_error(model.predict(split.X_test)) for model in models]
        runs.append([*seconds, *errors, *map(count_weights, models), np.sum(models[0].n_units_)])
    differences = np.subtract(*np.transpose(runs)[2:4])
    standard_error = (
        differences.std(ddof=1) / np.sqrt(len(differences)) if len(differences) >= 4 else np.nan
    )
    return np.append(
        np.mean(runs, axis=0), differences.mean() / standard_error if standard_error else 0
    )


def main(study: str, names: list[str]) -> None:
    warm_up = next(iter_splits("iris", 1))
    for model in make_model_pair("default", warm_up):
        measure_fit_seconds(model, warm_up)
    print_header(
        "Set",
        "sparsemlp (ms)",
        "Baseline (ms)",
        "Speed-up",
        "Error",
        "Baseline's",
        "Difference",
        "Units",
    )
    rows = []
    for name in names or STUDIES[study]:
        try:
            rows.append(measure_dataset(study, name))
        except Unavailable as error:
            print(error, file=sys.stderr)
            continue
        network, baseline, network_error, baseline_error, _, _, units, difference = rows[-1]
        times = f"{1e3 * network:.1f}", f"{1e3 * baseline:.0f}", f"{baseline / network:.0f}x"
        errors = (
            f"{network_error:.4f}",
            f"{baseline_error:.4f}",
            "" if np.isnan(difference) else f"{difference:+.1f}",
        )
        print_row(name, *times, *errors, f"{units:.1f}")
    (
        network,
        baseline,
        network_error,
        baseline_error,
        network_weights,
        baseline_weights,
        units,
        differences,
    ) = np.transpose(rows)
    ratios = baseline / network
    print(f"\nSpeed-up: mean {compute_geometric_mean(ratios):.1f}, lowest {ratios.min():.1f}")
    print(
        f"Error no worse on {np.sum(network_error <= baseline_error + 1e-12)} of {len(rows)} sets"
    )
    print(f"By two standard errors: {sum(differences < -2)} better, {sum(differences > 2)} worse")
    print(f"Mean error: {network_error.mean():.4f} against {baseline_error.mean():.4f}")
    print(f"Median units: {np.median(units):.1f}")
    print(f"Weights over the baseline's: mean {np.mean(network_weights / baseline_weights):.3f}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
