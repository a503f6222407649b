"""Finding three planted pairs among 50 columns, against EBM (`pip install interpret-core`)."""

import time

import numpy as np
from interpret.glassbox import ExplainableBoostingRegressor
from threadpoolctl import threadpool_limits

import sparsemlp
from bench.reporting import print_header, print_row

N_ROWS, N_COLUMNS = 5000, 50
PLANTED_PAIRS = {(0, 1), (2, 3), (4, 5)}


def make_data() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_COLUMNS))
    separate = X[:, 0] + X[:, 2] + np.abs(X[:, 4]) + np.sin(2 * X[:, 6]) + 0.5 * X[:, 7] ** 2
    joint = X[:, 0] * X[:, 1] + X[:, 2] * np.tanh(2 * X[:, 3]) + 2 * (X[:, 4] > 0) * (X[:, 5] > 0)
    return X, separate + joint + 0.5 * rng.normal(size=N_ROWS)


def rank_with_network(X: np.ndarray, y: np.ndarray) -> list[tuple[int, ...]]:
    strengths = sparsemlp.SparseMLPRegressor(random_state=0).fit(X, y).get_interactions(X)
    return [tuple(int(name.removeprefix("x")) for name in pair) for pair in strengths]


def rank_with_ebm(X: np.ndarray, y: np.ndarray) -> list[tuple[int, ...]]:
    model = ExplainableBoostingRegressor(n_jobs=1).fit(X, y)
    terms = [model.term_features_[k] for k in np.argsort(-model.term_importances())]
    return [term for term in terms if len(term) == 2]


def main() -> None:
    X, y = make_data()
    print_header("Model", "Planted pairs in the first three", "CPU seconds to fit and rank")
    for name, rank_pairs in {"sparsemlp": rank_with_network, "EBM": rank_with_ebm}.items():
        start = time.process_time()
        pairs = rank_pairs(X, y)
        seconds = time.process_time() - start
        print_row(name, len(PLANTED_PAIRS.intersection(pairs[:3])), f"{seconds:.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
