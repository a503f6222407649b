"""`minimize_l1` against SciPy's L-BFGS-B, in CPU time to a relative 1e-6 of the optimum.

python -m bench.minimize_speed
"""

import time
from functools import partial
from itertools import product

import numpy as np
from scipy.stats import gmean

from bench.callbacks import make_lasso_loss, make_logistic_loss
from bench.results import run_cases
from bench.test_solvers_speed import make_equal_accuracy_runs

LOSS_BUILDERS = {"lasso": make_lasso_loss, "logistic": make_logistic_loss}


def measure_speedup(make_loss, n_variables, fraction):
    """Each solver's time is the best of consecutive runs, as in test_solvers_speed.py."""
    runs, _ = make_equal_accuracy_runs(make_loss, n_variables, fraction)
    seconds, n_evaluations = dict.fromkeys(runs, np.inf), {}
    for solver, run in runs.items():
        for _ in range(int(np.clip(20_000 // n_variables, 1, 20))):
            start_time = time.process_time()
            n_evaluations[solver] = run().nfev
            seconds[solver] = min(seconds[solver], time.process_time() - start_time)

    baseline = min(runs.keys() - {"auto"}, key=seconds.get)
    return {
        "speedup": seconds[baseline] / seconds["auto"],
        "evaluations": n_evaluations["auto"],
        "scipy_evaluations": n_evaluations[baseline],
    }


if __name__ == "__main__":
    settings = product(LOSS_BUILDERS, [10, 100, 1000, 10_000, 100_000], [0.1, 0.01])
    cases = {
        f"{name} {size} {fraction}": partial(measure_speedup, LOSS_BUILDERS[name], size, fraction)
        for name, size, fraction in settings
    }
    print("Geometric mean:", gmean(run_cases("minimize_speed", __doc__, cases)["speedup"]))
