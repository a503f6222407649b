"""Time each library at the loosest tolerance that is accurate enough, and sparsemlp's default.

That is a relative suboptimality of 1e-6, or 1e-4 for the quantile loss. A baseline times out at
twice the best baseline's time, or after `--limit` seconds. FILE caches the baselines' times.
"""

import argparse
import json
import re
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.glm.baselines import BASELINES, make_sparsemlp_run
from bench.glm.problems import Problem, iter_problems
from bench.linear.servers import stop_servers
from bench.linear.timing import collect_with_timeout

DEFAULT_TOL = 1e-4


def tighten_tolerance(problem, run, tol):
    """None for each tolerance that falls short, and then times at the first that does not."""
    while tol > 1e-15:
        seconds, *solution = run(tol)
        if problem.compute_suboptimality(*solution) <= problem.accuracy:
            yield seconds
            yield from (run(tol)[0] for _ in range(2 * (seconds < 0.5)))
            return
        yield None
        tol /= 10


def time_baselines(problem, limit):
    times = {}
    assert np.isfinite(problem.optimum).all()
    for name, (prepare, models, tol) in BASELINES.items():
        if problem.model in models.split():
            # Checking the objectives also counts against the limit.
            durations, ended = collect_with_timeout(
                limit + 0.5, tighten_tolerance(problem, prepare(problem), tol)
            )
            times[name] = min(filter(None, durations), default=None)
            limit = min(limit, 2 * (times[name] or limit))
            if name in ("glmnet", "adelie") and not ended:
                stop_servers()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", default="", help="a pattern for names like 'cox support path'")
    parser.add_argument("--limit", type=float, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cached = json.loads(arguments.file.read_text()) if arguments.file.exists() else {}
    for fields in iter_problems():
        if re.search(arguments.only, name := " ".join(fields)):
            problem = Problem(*fields)
            if name not in cached:
                cached[name] = time_baselines(problem, arguments.limit)
                arguments.file.write_text(json.dumps(cached, indent=1))
            runs = [make_sparsemlp_run(problem)(DEFAULT_TOL) for _ in range(5)]
            assert problem.compute_suboptimality(*runs[0][1:]) <= problem.accuracy
            sparsemlp_seconds, times = min(run[0] for run in runs), cached[name]
            baseline_times = ", ".join(
                f"{k} {1e3 * t:.1f}" if t else f"{k} -" for k, t in times.items()
            )
            best = min(filter(None, times.values()), default=np.inf)
            equal_accuracy_seconds = min(
                filter(None, tighten_tolerance(problem, make_sparsemlp_run(problem), 0.1))
            )
            speedups = best / sparsemlp_seconds, best / equal_accuracy_seconds
            ratios = "{:6.1f}x, at equal accuracy {:6.1f}x".format(*speedups)
            print(
                f"{name:36} {1e3 * sparsemlp_seconds:7.1f} ms {ratios}   {baseline_times}",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
