"""Time sparsemlp and its baselines, each to a relative suboptimality of 1e-6.

First finds each library's loosest tolerance that reaches it, cached in DIRECTORY/search.json.
Then times the quick ones alternately, into DIRECTORY/times.json. What is already there is kept.
"""

import argparse
import json
import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.linear.baselines import get_fit_builders
from bench.linear.problems import Problem, iter_problems
from bench.linear.servers import stop_servers
from bench.linear.timing import collect_with_timeout

ACCURACY = 1e-6
FIXED_TOLERANCES = {"sparsemlp, tol=1e-3": 1e-3, "sparsemlp, default": 1e-4}
# A shorter fit is repeated at once, so that every library is also timed with warm caches.
MAX_REPEATED_SECONDS = 0.02


def tighten_tolerance(run, suboptimality, first_exponent):
    """Tighten the tolerance by decades, then try the half decade before the one that passed."""

    def try_tolerance(tol):
        seconds, *solution = run(tol)
        return {"tol": tol, "seconds": seconds} if suboptimality(*solution) <= ACCURACY else None

    for tol in 10.0 ** -np.arange(first_exponent, 16):
        yield (passed := try_tolerance(tol))
        if passed:
            yield try_tolerance(3 * tol)
            return


def find_loosest_tolerance(run, suboptimality, first_exponent, timeout, on_timeout=lambda: None):
    """The tolerance and its time, or None if it fails or some fit on the way exceeds `timeout`."""
    attempts, has_finished = collect_with_timeout(
        timeout, tighten_tolerance(run, suboptimality, first_exponent)
    )
    if not has_finished:
        on_timeout()
    return next(filter(None, reversed(attempts)), None)


def search_tolerances(problem, cached):
    """The timeout is 2.5 times the best baseline's time, or 2 s plus 10 times sparsemlp's."""
    found, timeout = {}, 60
    if cached.keys() >= get_fit_builders(problem).keys():
        return cached
    assert np.isfinite(problem.optimum).all()
    for name, prepare in get_fit_builders(problem).items():
        # The tolerances of these two bound squared changes.
        is_external = name.startswith(("glmnet", "adelie"))
        first_exponent = 5 if is_external else 1
        # Checking the objectives also counts against the limit.
        total_timeout = timeout + (2 if problem.task == "path" else 0.2)
        stop = [stop_servers] * is_external
        if name in cached:
            found[name] = cached[name]
        else:
            found[name] = find_loosest_tolerance(
                prepare(problem),
                problem.compute_suboptimality,
                first_exponent,
                total_timeout,
                *stop,
            )
        if found[name]:
            seconds = found[name]["seconds"]
            timeout = min(timeout, 2 + 10 * seconds if name == "sparsemlp" else 2.5 * seconds)
    return found


def measure_times(problem, found, cached):
    """Each library's best time in a few rounds, leaving out baselines far behind the fastest."""
    if cached:
        return cached
    found = {name: entry for name, entry in found.items() if entry}
    baseline_seconds = [entry["seconds"] for name, entry in found.items() if name != "sparsemlp"]
    fastest = min(baseline_seconds, default=0)
    runs = {
        name: (prepare(problem), found[name]["tol"])
        for name, prepare in get_fit_builders(problem).items()
        if name == "sparsemlp" or (name in found and found[name]["seconds"] <= 2.5 * fastest + 0.02)
    }
    runs |= {name: (runs["sparsemlp"][0], tol) for name, tol in FIXED_TOLERANCES.items()}
    times = {name: [] for name in runs}
    while len(times["sparsemlp"]) < 9 and sum(map(sum, times.values())) < 1.5:
        for name, (run, tol) in runs.items():
            seconds = run(tol)[0]
            times[name].append(
                min(seconds, run(tol)[0]) if seconds < MAX_REPEATED_SECONDS else seconds
            )
    return {name: min(seconds) for name, seconds in times.items()}


def update_cache(path, problem, compute):
    """`compute` gets what the file holds for the problem, and may add to it."""
    cached = json.loads(path.read_text()) if path.exists() else {}
    if (entry := compute(cached.get(str(problem), {}))) != cached.get(str(problem)):
        path.write_text(json.dumps(cached | {str(problem): entry}, indent=1))
        print(problem, entry, flush=True)
    return entry


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", help="a pattern for names like 'lasso adult 0.01'")
    parser.add_argument("--search-only", action="store_true")
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for problem in iter_problems():
        if re.search(arguments.only, str(problem)):
            # Cross-validation runs at the tolerance that the path needs.
            search_problem = (
                Problem(problem.model, problem.data, "path") if problem.task == "cv" else problem
            )
            found = update_cache(
                arguments.directory / "search.json",
                search_problem,
                partial(search_tolerances, search_problem),
            )
            if not arguments.search_only:
                update_cache(
                    arguments.directory / "times.json",
                    problem,
                    partial(measure_times, problem, found),
                )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
