"""Our evaluations beside those of the authors' L1General package, on the same problems.

    python -m bench.l1general COUNTS.csv

The file has a row for each run of that package, with the columns dataset, loss, fraction, method,
evaluations and objective. Each side runs to its own stop: ours first under the paper's stopping
rules, as that package does, and then to `success`. A run is close if it ends within a relative 1e-6
of the best objective that any of the package's methods found.
"""

import sys

import pandas as pd

from bench.solver_problems import make_problem
from sparsemlp import SOLVERS, compare_solvers, minimize_l1


def iter_runs(counts):
    for (name, kind), rows in counts.groupby(["dataset", "loss"]):
        loss, max_penalties = make_problem(name, kind)
        for fraction, reference in rows.set_index("method").groupby("fraction"):
            target_objective = reference.objective.min() * (1 + 1e-6)
            stopped = compare_solvers(
                loss, fraction * max_penalties, max_evals=250, stall_tol=1e-6
            ).results
            for method in SOLVERS:
                result = minimize_l1(loss, fraction * max_penalties, method=method)
                objective = reference.objective.get(method)
                yield {
                    "method": method,
                    "L1General": reference.evaluations.get(method),
                    "L1General close": None
                    if objective is None
                    else 100.0 * (objective <= target_objective),
                    "same stops": stopped[method].nfev,
                    "same stops close": 100.0 * (stopped[method].fun <= target_objective),
                    "to success": result.nfev,
                    "success and close": 100.0
                    * (result.success and result.fun <= target_objective),
                }


if __name__ == "__main__":
    table = pd.DataFrame(iter_runs(pd.read_csv(sys.argv[1]))).groupby("method", sort=False)
    print(table.mean().round(1).to_string())
