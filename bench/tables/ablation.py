"""The effect of the default trainer's tuned values: python -m bench.tables.ablation [FIELD ...]

Each row changes one field of `TrainingConfig`. It gives ratios to the default on the first split of
each table of the random protocol, and on three generated tables. The last row changes only the
seed, and so shows the noise.
"""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bench.reporting import compute_geometric_mean, measure_cpu_seconds
from bench.results import RESULTS_DIRECTORY
from bench.tables.protocol import Table, compute_error, list_tables, load_table, make_splits
from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from sparsemlp._network.validated.config import TrainingConfig, ValidatedOptions

# For each field, a value that disables its mechanism or is far from the default.
ABLATIONS = {
    "member_count": 2,
    "member_width": 64,
    "many_rows": 10**9,
    "initial_table_std": 1.0,
    "initial_scale_std": 2.0,
    "rows_per_four_curves": 10**9,
    "curve_leaks": (0.1, 0.1, 0.3, 0.7),
    "batch_size": 32,
    "weight_rate": 0.0,
    "output_rate": 0.002,
    "scale_rate": 0.0,
    "curve_rate": 0.0,
    "embedding_rate": 0.0,
    "weight_decay": 0.0,
    "momentum": 0.0,
    "averaging": 1.0,
    "min_round_steps": 1,
    "max_round_steps": 8,
    "max_rounds_without_improvement": 1,
    "min_flat_steps": 0,
    "annealing_loss_fraction": 0.0,
    "cooldown_fraction": 0.0,
    "blend_prior_rows": 1e4,
    "prior_network_weight": 0.0,
    "pruning_tolerance": 1e-6,
}


def generate_tables() -> list[Table]:
    """Cases that real tables rarely show: a late pattern, no noise, and a slope for each level."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (2500, 6))).add_prefix("x")
    a, b, c = X.to_numpy().T[:3]
    levels = rng.integers(60, size=len(X))
    slopes = rng.normal(size=60)[levels] * a + 0.1 * rng.normal(size=len(X))
    return [
        Table("parity", X[:1000], (a * b * c > 0).astype(int)[:1000], False, []),
        Table("noiseless", X, np.tanh(2 * a + b) * c, True, []),
        Table("level_slopes", X.assign(level=levels), slopes, True, ["level"]),
    ]


def measure_table(table: Table, config: TrainingConfig, seed: int) -> dict[str, float]:
    training, test = make_splits(table)[0]
    estimator_class = SparseMLPRegressor if table.is_regression else SparseMLPClassifier
    model = estimator_class(categorical_features=table.categories or None, random_state=seed)
    options = partial(ValidatedOptions, config=config)
    with patch("sparsemlp._network.problem.ValidatedOptions", options):
        seconds = measure_cpu_seconds(lambda: model.fit(table.X.iloc[training], table.y[training]))
    error = compute_error(model, table.X.iloc[test], table, test)
    return {"error": error, "seconds": seconds, "units": model.n_units_ + 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", choices=ABLATIONS, help="by default, all")
    fields = parser.parse_args().fields or ABLATIONS
    tables, default = [*map(load_table, list_tables()), *generate_tables()], TrainingConfig()

    def measure_tables(config: TrainingConfig, seed: int = 0) -> pd.DataFrame:
        return pd.DataFrame({t.name: measure_table(t, config, seed) for t in tables}).T

    variants = {f"{f}={ABLATIONS[f]}": (replace(default, **{f: ABLATIONS[f]}), 0) for f in fields}
    rows = {}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        baseline = measure_tables(default)
        for label, (config, seed) in (variants | {"seed=1": (default, 1)}).items():
            ratios = measure_tables(config, seed) / baseline
            worst = {"max_error": ratios.error.max(), "worst_table": ratios.error.idxmax()}
            rows[label] = {**ratios.apply(compute_geometric_mean), **worst}

    results = pd.DataFrame.from_dict(rows, orient="index").round(3)
    results.to_csv(RESULTS_DIRECTORY / "ablation.csv", index_label="change")
    print(results.to_string())


if __name__ == "__main__":
    main()
