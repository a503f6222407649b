"""Times adelie's fits for `bench.linear.servers`, in the older Python and NumPy that it needs.

Each line of input names a directory and a tolerance. The answer is the seconds of the fit.
"""

import pickle
import sys
import time
import warnings
from functools import lru_cache
from pathlib import Path

import adelie
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits


@lru_cache(maxsize=1)
def read_request(directory):
    X, *rest = pickle.loads((directory / "job").read_bytes())
    return sparse.csc_matrix(*X) if isinstance(X, tuple) else X, *rest


def run_fit(directory, tol):
    X, function, family, family_options, options = read_request(directory)
    options = options | {"tol": tol, "irls_tol": tol, "early_exit": False, "progress_bar": False}
    start = time.thread_time()
    matrix = adelie.matrix.sparse(X) if sparse.issparse(X) else X
    glm = getattr(adelie.glm, family)(**family_options)
    fit = getattr(adelie, function)(matrix, glm, **options)
    seconds = time.thread_time() - start
    is_path = function == "grpnet"
    np.asarray(fit.betas.toarray() if is_path else []).tofile(directory / "coefs")
    np.asarray(fit.intercepts if is_path else []).tofile(directory / "intercepts")
    return seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("ready", flush=True)
    with threadpool_limits(1):
        for line in sys.stdin:
            name, tolerance = line.split("\t")
            print(run_fit(Path(name), float(tolerance)), flush=True)
