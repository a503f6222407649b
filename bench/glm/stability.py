"""Time stability selection on riboflavin against one cross-validated fit."""

import time

from threadpoolctl import threadpool_limits

from bench.datasets import load_dataset
from sparsemlp import L1RegressorCV, stability_selection


def measure_best_time(call):
    times = []
    for _ in range(3):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


if __name__ == "__main__":
    (X, y), model = load_dataset("riboflavin"), L1RegressorCV(rule="1se")
    with threadpool_limits(1):
        cv_seconds, fit = measure_best_time(lambda: model.fit(X, y))
        print(f"L1RegressorCV: {cv_seconds:.3f} s, {fit.get_support().sum()} genes")
        for size in None, 20:
            seconds, result = measure_best_time(
                lambda q=size: stability_selection(model, X, y, max_features=q)
            )
            print(
                f"max_features={size}: {seconds:.3f} s, {seconds / cv_seconds:.1f}x that\n{result}"
            )
