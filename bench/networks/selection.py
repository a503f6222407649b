"""Input selection: python -m bench.networks.selection {teacher,noise,lassonet} [SET ...]"""

import sys
from typing import Any

import numpy as np

from bench.networks.common import Split, iter_splits, measure_fit_seconds
from bench.reporting import print_header, print_row
from sparsemlp import SparseMLPClassifier, SparseMLPRegressor

N_NOISE = 50
NOISY_SETS = [
    "housing",
    "auto_mpg",
    "concrete",
    "cpu_small",
    "pima",
    "australian",
    "wdbc",
    "vehicle",
]


def run_teacher_study() -> None:
    """5,000 rows from five tanh units on five of 50 inputs, with noise of variance 0.01."""
    print_header("Seed", "Exact support", "Units", "Seconds")
    for seed in range(100, 120):
        rng = np.random.default_rng(seed)
        X, inputs = rng.normal(size=(5000, 50)), np.sort(rng.choice(50, 5, replace=False))
        units = np.tanh(X[:, inputs] @ rng.normal(size=(5, 5)) + 0.5 * rng.normal(size=5))
        y = units @ (rng.choice([-1, 1], 5) * rng.uniform(0.5, 1.5, 5)) + 0.1 * rng.normal(
            size=5000
        )
        model = SparseMLPRegressor(input_alpha="auto", curves=False, random_state=seed)
        seconds = measure_fit_seconds(model, Split(X, X, y, y, True, seed))
        is_exact = np.array_equal(model.get_support(indices=True), inputs)
        print_row(seed, is_exact, model.n_units_, f"{seconds:.2f}")


def add_noise_columns(split: Split) -> Split:
    rng = np.random.default_rng(split.seed)
    X, X_test = (np.c_[part, rng.normal(size=(len(part), N_NOISE))] for part in split[:2])
    return split._replace(X=X, X_test=X_test)


class LassoNet:
    """LassoNet's path with its defaults, stopped at the minimum loss on its validation rows."""

    def __init__(self, split: Split) -> None:
        import lassonet
        import torch

        torch.set_num_threads(1)
        model_class = (
            lassonet.LassoNetRegressor if split.is_regression else lassonet.LassoNetClassifier
        )
        self.model = model_class(verbose=0, random_state=split.seed, torch_seed=split.seed)

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        path = self.model.path(X, y, return_state_dicts=True)
        self.best = min(path, key=lambda point: point.val_loss)
        self.model.load(self.best.state_dict)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict(X).ravel()

    def get_support(self) -> np.ndarray:
        return self.best.selected.numpy()


def make_selecting_network(split: Split, input_alpha: Any = "auto") -> Any:
    model_class = SparseMLPRegressor if split.is_regression else SparseMLPClassifier
    return model_class(input_alpha=input_alpha, random_state=split.seed)


def measure_model(model: Any, split: Split) -> list[float]:
    seconds = measure_fit_seconds(model, split)
    return [
        split.compute_error(model.predict(split.X_test)),
        model.get_support()[-N_NOISE:].sum(),
        seconds,
    ]


def compare_with_clean_columns(names: list[str]) -> None:
    print_header("Set", "Error", "On the clean columns", "Ratio", "Noise kept", "Max. kept", "ms")
    for name in names:
        runs = [
            [
                *measure_model(make_selecting_network(split), add_noise_columns(split)),
                measure_model(make_selecting_network(split, 0), split)[0],
            ]
            for split in iter_splits(name, 20)
        ]
        error, n_noise_selected, seconds, clean = np.mean(runs, axis=0)
        errors = f"{error:.4f}", f"{clean:.4f}", f"{error / clean:.2f}"
        print_row(
            name,
            *errors,
            f"{n_noise_selected:.2f}",
            f"{np.max(runs, 0)[1]:.0f}",
            f"{1e3 * seconds:.0f}",
        )


def compare_with_lassonet(names: list[str]) -> None:
    print_header("Set", "Error", "LassoNet's", "Noise kept", "LassoNet's", "ms", "Speed-up")
    for name in names:
        split = add_noise_columns(next(iter_splits(name, 1)))
        measure_model(make_selecting_network(split), split)
        actual, reference = (
            measure_model(make_selecting_network(split), split),
            measure_model(LassoNet(split), split),
        )
        times = f"{1e3 * actual[2]:.0f}", f"{reference[2] / actual[2]:.0f}x"
        print_row(name, f"{actual[0]:.4f}", f"{reference[0]:.4f}", actual[1], reference[1], *times)


if __name__ == "__main__":
    study, *sets = sys.argv[1:]
    if study == "teacher":
        run_teacher_study()
    else:
        {"noise": compare_with_clean_columns, "lassonet": compare_with_lassonet}[study](
            sets or NOISY_SETS
        )
