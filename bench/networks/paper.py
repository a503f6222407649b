"""The table of Torres, Díaz and Dorronsoro (2014): python -m bench.networks.paper"""

from functools import partial
from typing import Any

import numpy as np

from bench.networks.common import Split, iter_splits, measure_fit_seconds
from bench.results import run_cases
from sparsemlp import SparseMLPClassifier, SparseMLPRegressor

# The published mean and standard deviation of Algorithm 1, and its mean unit count.
PUBLISHED = {
    "housing": (0.2575, 0.0257, 15),
    "cpu_small": (0.1086, 0.0019, 19),
    "auto_mpg": (0.2740, 0.0239, 11),
    "pima": (74.90, 2.78, 3),
    "australian": (85.49, 2.50, 3),
}
# The values of λ₁, which is twice `alpha`.
L1_PENALTIES = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)


def fit_algorithm_1(split: Split, max_rounds: int) -> tuple[Any, float]:
    """Return the network whose λ₁ has the least out-of-fold loss, and the search's seconds."""
    estimator_class = SparseMLPRegressor if split.is_regression else SparseMLPClassifier
    models = [
        estimator_class(
            penalty / 2,
            hidden_decay=0,
            solver="alternating",
            loss="squared",  # the paper fits classes by least squares too
            max_units=20,
            tol=1e-9,
            max_iter=max_rounds,
            random_state=split.seed,
        )
        for penalty in L1_PENALTIES
    ]
    seconds = sum(measure_fit_seconds(model, split) for model in models)
    return min(models, key=lambda model: model.validation_loss_), seconds


def measure_set(name: str) -> dict[str, float]:
    """The score is the mean absolute error of standardized y, or the accuracy in percent."""
    # cpu_small has ten times the rows of the others, so it costs more and overfits later.
    split_count, max_rounds = (3, 8) if name == "cpu_small" else (30, 2)
    runs = []
    for split in iter_splits(name, split_count):
        model, seconds = fit_algorithm_1(split, max_rounds)
        error = split.compute_error(model.predict(split.X_test))
        score = error if split.is_regression else 100 * (1 - error)
        runs.append((score, model.n_units_, model.n_iter_, 2 * model.alpha_, seconds))

    scores, units, rounds, penalties, durations = np.array(runs).T
    published_names = "published_score", "published_std", "published_units"
    return {
        "splits": split_count,
        "score": scores.mean(),
        "score_std": scores.std(ddof=1),
        "units": units.mean(),
        "rounds": rounds.mean(),
        "median_lambda": np.quantile(penalties, 0.5, method="lower"),
        "seconds": durations.mean(),
        **dict(zip(published_names, PUBLISHED[name], strict=True)),
    }


if __name__ == "__main__":
    run_cases("paper", __doc__, {name: partial(measure_set, name) for name in PUBLISHED})
