"""Start-up time, peak memory and growth with size. Peak memory is read from Linux's /proc.

Arguments name the studies to run, such as startup, memory or many_levels.
"""

import ctypes
import gc
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from sparsemlp import L1Classifier, L1Regressor

FIRST_FIT = """
import numpy as np
from {} import {} as Model
X = np.random.default_rng(0).normal(size=(100, 20))
Model(0.1).fit(X, X[:, 0])
"""


def measure_startup():
    times = {("sparsemlp", "L1Regressor"): [], ("sklearn.linear_model", "Lasso"): []}
    for _ in range(5):
        for names, seconds in times.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", FIRST_FIT.format(*names)], check=True)
            seconds.append(time.perf_counter() - start)
    for (_, name), seconds in times.items():
        print(f"Import and first fit, {name}: {min(seconds):.2f} s")


def make_data(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_columns, n_rows)).T
    return X, X[:, :10].sum(axis=1) + rng.standard_normal(n_rows)


def read_memory_status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


STORAGE_FORMATS = {
    "float64, column order": lambda X: X,
    "float32, column order": lambda X: X.astype(np.float32),
    "float64, row order": np.ascontiguousarray,
    "CSC": lambda X: sparse.csc_array(X * (X > 0.5)),
    "CSR": lambda X: sparse.csr_array(X * (X > 0.5)),
}


def measure_extra_memory(shape, storage):
    """The increase in resident memory during a fit, as a fraction of X's size."""
    X, y = make_data(*shape)
    X = STORAGE_FORMATS[storage](X)
    L1Classifier().fit(X[:100, :100], y[:100] > 0)
    size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    return measure_fit(L1Classifier(), X, y > 0)[1] / size


def measure_memory():
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for storage in STORAGE_FORMATS:
            tall, wide = (
                pool.apply(measure_extra_memory, (s, storage))
                for s in [(10**5, 200), (400, 50_000)]
            )
            print(f"Extra memory / size of X, {storage}: tall {tall:.2f}, wide {wide:.2f}")


def measure_growth():
    for shapes in (
        [(2000, 100), (20_000, 100), (200_000, 100), (2_000_000, 100)],
        [(500, 500), (500, 5000), (500, 50_000), (500, 500_000)],
    ):
        for shape in shapes:
            X, y = make_data(*shape)
            fits = [
                lambda X=X, y=y: L1Regressor(0.1, standardize=False).fit(X, y),
                lambda X=X, y=y > 0: L1Classifier(0.03, standardize=False).fit(X, y),
            ]
            lasso, logistic = (1e3 * min(timeit.repeat(fit, number=1, repeat=3)) for fit in fits)
            print(f"{shape}: Lasso {lasso:.1f} ms, logistic {logistic:.1f} ms")


def measure_fit(model, X, y):
    """The CPU seconds of a fit, and the increase in resident memory."""
    gc.collect()
    # Memory that was freed but kept would hide an increase.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = read_memory_status("VmRSS"), time.process_time()
    model.fit(X, y)
    return time.process_time() - start, read_memory_status("VmHWM") - before


def measure_many_levels(n_rows=10**6):
    """Ten numeric columns and a column of text, whose levels have skewed frequencies."""
    for n_levels in (10**3, 10**4, 10**5):
        X, y = make_data(n_rows, 10)
        rng = np.random.default_rng(1)
        codes = (rng.random(n_rows) ** 2 * n_levels).astype(int)
        frame = pd.DataFrame(X).add_prefix("x").assign(shop=np.char.add("shop ", codes.astype(str)))
        y, size = y + 2 * rng.standard_normal(n_levels)[codes], frame.memory_usage(deep=True).sum()
        for model, target in [(L1Regressor(1e-3), y), (L1Classifier(1e-4), y > 0)]:
            seconds, memory_increase = measure_fit(model, frame, target)
            assert model.get_support()[-1]
            print(
                f"{n_levels} levels, {model}: {seconds:.2f} s, {memory_increase / size:.2f} frames"
            )


def measure_wide_ridge():
    X, y = make_data(200, 5000)
    models = [L1Regressor(0.1, l1_ratio=ratio, standardize=False) for ratio in (0, 1e-3, 1e-2)]
    for model in [Ridge(0.1 * len(y)), *models]:
        print(f"{model}: {1e3 * min(measure_fit(model, X, y)[0] for _ in range(5)):.1f} ms")


def measure_many_classes():
    X, rng = make_data(5000, 30)[0], np.random.default_rng(1)
    for n_classes in (100, 1000):
        scores = X @ rng.normal(size=(30, n_classes)) / 2 + rng.gumbel(size=(5000, n_classes))
        for name, y in [
            ("softmax", scores.argmax(axis=1)),
            ("random", np.arange(5000) % n_classes),
        ]:
            print(f"{n_classes} {name} classes: {measure_fit(L1Classifier(), X, y)[0]:.1f} s")


def measure_memory_maps():
    """A file of 128 MiB, and the same with two more rows."""
    for n_columns, n_classes in [(16, 2), (64, 2), (2048, 2), (256, 20)]:
        X, y = make_data(2**24 // n_columns + 2, n_columns)
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
        with tempfile.NamedTemporaryFile() as file:
            X.tofile(file.name)
            X = np.memmap(file.name, X.dtype, "r", shape=X.shape)
            below, above = (
                measure_fit(L1Classifier(), X[:n_rows], y[:n_rows])[0] for n_rows in (-2, len(y))
            )
        print(f"{n_columns} columns, {n_classes} classes: {below:.2f} s, then {above:.2f} s")


STUDIES = (
    measure_startup,
    measure_memory,
    measure_growth,
    measure_many_levels,
    measure_wide_ridge,
    measure_many_classes,
    measure_memory_maps,
)

if __name__ == "__main__":
    with threadpool_limits(1):
        for study in STUDIES:
            if study.__name__.removeprefix("measure_") in sys.argv[1:] or not sys.argv[1:]:
                study()
