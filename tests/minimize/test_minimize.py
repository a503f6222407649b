"""The contract of minimize_l1, lambda_max and compare_solvers with their callers."""

import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning

from sparsemlp import SOLVERS, compare_solvers, lambda_max, losses, minimize_l1
from sparsemlp._core.objectives.objective import Ridge
from sparsemlp._core.optimize.penalty import L1
from sparsemlp._minimize.run import solve
from tests.helpers.solver_problems import (
    assert_optimal,
    make_correlated_data,
    make_problem,
    parametrize_methods,
)


def make_quadratic(target, curvatures=1.0):
    """Return a separable quadratic, whose penalised minimum is a soft threshold."""

    def loss(x):
        gradient = curvatures * (x - target)
        return 0.5 * gradient @ (x - target), gradient

    return loss


@parametrize_methods
@pytest.mark.parametrize("max_evals", [1, 2, 5, 12, None])
@pytest.mark.parametrize("start", [0.0, 0.3])
def test_max_evals_is_respected_and_nfev_is_exact(method, max_evals, start):
    loss, lam = make_problem()
    calls = []
    result = minimize_l1(
        lambda x: calls.append(x) or loss(x),
        lam,
        np.full(10, start),
        method=method,
        max_evals=max_evals,
    )
    assert len(calls) == result.nfev <= (max_evals or np.inf)
    assert result.success == (result.optimality <= 1e-6)
    assert result.success or "limit on evaluations" in result.message
    assert result.fun == pytest.approx(loss(result.x)[0] + lam @ np.abs(result.x))


@parametrize_methods
def test_history_and_callback_record_each_step(method):
    loss, lam = make_problem()
    states = []
    result = minimize_l1(loss, lam, method=method, callback=states.append)
    assert len(states) == result.nit == len(result.history) - 1
    for name in ("nfev", "fun", "optimality"):
        assert_array_equal(result.history[name][1:], [state[name] for state in states])
    assert result.history["fun"][0] == loss(np.zeros(10))[0]
    assert result.history["fun"][-1] == result.fun
    assert_array_equal(states[-1].x, result.x)


@parametrize_methods
def test_stop_iteration_in_callback_ends_run(method):
    def stop(state):
        raise StopIteration

    result = minimize_l1(*make_problem(), method=method, callback=stop)
    assert not result.success
    assert "callback" in result.message
    assert result.nit <= 2


@parametrize_methods
@pytest.mark.parametrize("failing_name", ["loss", "hess", "callback"])
def test_exception_in_user_function_propagates(method, failing_name):
    loss, lam = make_problem()
    functions = {"loss": lambda x: loss(x), "hess": loss.hess, "callback": lambda state: None}
    original, calls = functions[failing_name], []

    def fail_on_second_call(argument):
        calls.append(1)
        if len(calls) == 2:
            raise KeyError("mine")
        return original(argument)

    if (method, failing_name) != ("fista", "hess"):
        with pytest.raises(KeyError, match="mine"):
            minimize_l1(lam=lam, method=method, **{**functions, failing_name: fail_on_second_call})


@parametrize_methods
@pytest.mark.parametrize(
    "undefined_result", [(np.nan, 0), (np.inf, np.inf), (-np.inf, 0), (0, np.nan)]
)
@pytest.mark.parametrize("with_hessian", [True, False])
def test_line_search_backtracks_where_loss_is_undefined(method, undefined_result, with_hessian):
    linear_term = np.array([30.0, -8.0, 0.5])

    def loss(x):
        if np.abs(x).max() >= 1:
            return undefined_result[0], np.full(3, undefined_result[1])
        return -np.log(1 - x * x).sum() - linear_term @ x, 2 * x / (1 - x * x) - linear_term

    hess = (lambda x: np.diag(2 * (1 + x * x) / (1 - x * x) ** 2)) if with_hessian else None
    assert_optimal(minimize_l1(loss, np.ones(3), hess=hess, method=method), loss, 1.0)


@parametrize_methods
def test_loss_that_mutates_its_buffers_gives_same_result(method):
    loss, lam = make_problem()
    gradient, x0 = np.empty(10), np.full(10, 0.1)
    x0.flags.writeable = lam.flags.writeable = False

    def mutate_input(x):
        value, gradient[:] = loss(x)
        x[:] = 99
        return value, gradient

    expected = minimize_l1(lambda x: loss(x), lam, x0, method=method)
    assert_array_equal(minimize_l1(mutate_input, lam, x0, method=method).x, expected.x)


@parametrize_methods
@pytest.mark.parametrize("defect", ["unbounded", "wrong gradient"])
def test_unsolvable_problem_terminates_without_success(method, defect):
    def loss(x):
        with np.errstate(all="ignore"):
            return (-3 * x.sum(), np.full(2, -3.0)) if defect == "unbounded" else (x @ x, 3 - x)

    result = minimize_l1(loss, np.ones(2), method=method)
    assert not result.success
    assert ("no minimum" if defect == "unbounded" else "does not match") in result.message
    assert result.nfev < 100_000


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"lam": -1.0}, ValueError, "lam must not be negative"),
        ({"lam": [1, np.nan, 1]}, ValueError, "lam must not be negative or NaN"),
        ({"lam": [1, 1]}, ValueError, r"lam has shape \(2,\), but there are 3"),
        ({"lam": "big"}, ValueError, "lam must hold real numbers"),
        ({"lam": None}, ValueError, "lam must hold real numbers"),
        ({"x0": None}, ValueError, "number of variables is unknown"),
        ({"x0": []}, ValueError, "from 1 to"),
        ({"x0": np.zeros((3, 1))}, ValueError, r"x0 has shape \(3, 1\)"),
        ({"x0": [0, np.inf, 0]}, ValueError, "x0 must not contain"),
        ({"method": "newton"}, ValueError, "method must be one of .*'projection'"),
        ({"tol": -1}, ValueError, "tol must be"),
        ({"max_evals": 0}, ValueError, "max_evals must be"),
        ({"callback": 1}, TypeError, "callback must be"),
        ({"loss": 1}, TypeError, "loss must be a function"),
        ({"loss": lambda x: 1.0}, TypeError, "pair"),
        ({"loss": lambda x: (1.0, x[:2])}, ValueError, r"gradient of shape \(2,\), expected"),
        ({"loss": lambda x: (x, x)}, ValueError, "one number"),
        ({"loss": lambda x: (1.0, x + 1j)}, TypeError, "real numbers"),
        ({"loss": lambda x: (np.nan, x)}, ValueError, "not finite at the start"),
        ({"hess": np.eye(3)}, TypeError, "hess must be a function"),
        ({"hess": lambda x: np.eye(2)}, ValueError, r"hess returned shape \(2, 2\)"),
        ({"loss": losses.Squared(np.eye(3), np.ones(3)), "hess": np.eye}, ValueError, "its own"),
    ],
)
def test_invalid_arguments_raise_errors_that_name_them(arguments, error, message):
    with pytest.raises(error, match=message):
        minimize_l1(
            **{"loss": make_quadratic(np.full(3, 2.0)), "lam": 1.0, "x0": np.zeros(3), **arguments}
        )


@pytest.mark.parametrize("storage", [sparse.coo_matrix, sparse.csr_array, np.ndarray.tolist])
def test_sparse_or_list_hessian_is_accepted(storage):
    target, lam = np.array([3.0, 0.1, -2.0]), np.array([1, np.inf, 1])
    result = minimize_l1(make_quadratic(target), lam, hess=lambda x: storage(np.eye(3)))
    assert result.nit == 1
    assert_allclose(result.x, [2, 0, -1])


def test_auto_solves_a_million_variables_in_linear_memory():
    rng = np.random.default_rng(0)
    target, curvatures = rng.normal(size=10**6), rng.uniform(1, 2, 10**6)
    tracemalloc.start()
    result = minimize_l1(make_quadratic(target, curvatures), np.full(10**6, 4.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.success
    assert peak < 100 * target.nbytes
    expected = np.sign(target) * np.maximum(np.abs(target) - 4 / curvatures, 0)
    assert_allclose(result.x, expected, atol=1e-5)


def test_auto_succeeds_when_support_exceeds_dense_limit():
    target = np.linspace(2, 3, 2000)
    result = minimize_l1(losses.Squared(sparse.identity(2000, format="csc"), target), 1.0)
    assert result.success
    assert_allclose(result.x, target - 1, atol=1e-6)


@pytest.mark.parametrize("method", ["eps-l1", "log-barrier", "em", "sqp", "interior-point"])
def test_dense_methods_raise_above_dense_limit(method):
    with pytest.raises(ValueError, match=r"dense matrix for 200000 variables.*'auto'"):
        minimize_l1(make_quadratic(2.0), np.ones(200_000), method=method)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.parametrize("method", ["shooting", "fista"])
def test_ctrl_c_stops_a_compiled_run(method):
    script = f"""
import signal
import numpy as np
from sparsemlp import losses, minimize_l1
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(2000, 300)) + 1e3
loss = losses.Squared(X, X[:, 0] - X[:, 1])
try:
    print(flush=True)
    minimize_l1(loss, 1e-3, method={method!r}, tol=0)
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=5)[0].strip() == b"interrupted"
        finally:
            child.kill()


@parametrize_methods
def test_internal_solve_minimizes_elastic_net(method):
    X, y = make_correlated_data()
    loss = Ridge(losses.Squared(X, y), np.full(10, 4.0))
    result = solve(loss, L1(np.full(10, 8.0)), np.zeros(10), method, tol=1e-6)
    assert_optimal(result, losses.Squared(np.r_[X, 2 * np.eye(10)], np.r_[y, np.zeros(10)]), 8.0)


@pytest.mark.parametrize("n_positive", [20, 40])
@pytest.mark.parametrize("compiled", [True, False])
def test_lambda_max_matches_the_closed_form_for_probit(n_positive, compiled):
    X, y = make_correlated_data(n_columns=4)
    loss = losses.Probit(X, y >= np.sort(y)[-n_positive])
    gradient = loss([stats.norm.ppf(n_positive / 80), 0, 0, 0])[1]
    actual = lambda_max(loss if compiled else lambda x: loss(x), [0, 2, 0.5, np.inf])
    assert actual == pytest.approx(max(abs(gradient[1]) / 2, abs(gradient[2]) / 0.5), rel=1e-8)


def test_lambda_max_without_free_or_without_penalised_variables():
    assert lambda_max(make_quadratic(np.array([1.0, -3.0])), x0=[5, 5]) == 3
    assert lambda_max(make_quadratic(np.array([1.0, -3.0])), [0, np.inf]) == 0


def test_lambda_max_warns_if_the_free_variables_separate_the_classes():
    X, _ = make_correlated_data(n_columns=4)
    with pytest.warns(ConvergenceWarning, match="separate"):
        lambda_max(losses.Logistic(X, X[:, 1] > 0), [1, 0, 1, 1])


def test_compare_solvers_tabulates_what_minimize_l1_returns():
    loss, lam = make_problem()
    table = compare_solvers(loss, lam, max_evals=30)
    frame = pd.DataFrame(table).set_index("method")
    assert tuple(frame.index) == SOLVERS == tuple(table.results)
    best = minimize_l1(loss, lam).fun
    for method, row in frame.iterrows():
        result = minimize_l1(loss, lam, method=method, max_evals=30)
        assert (row.evaluations, row.success) == (result.nfev, result.success)
        assert row.support == np.count_nonzero(result.x)
        assert row.gap == pytest.approx(result.fun - best, abs=1e-9)
        assert row.seconds > 0
        assert method in repr(table)


def test_compare_solvers_applies_the_stall_tests():
    loss, lam = make_problem()
    full, stopped = (compare_solvers(loss, lam, methods="em", stall_tol=tol) for tol in (0, 1e-3))
    assert stopped["evaluations"] < full["evaluations"]
    assert abs(np.diff(stopped.results["em"].history["fun"])[-1]) < 1e-3


def test_compare_solvers_records_size_errors_and_validates_names():
    table = compare_solvers(make_quadratic(2.0), np.ones(50_000), methods=["sqp", "projection"])
    assert table["method"].tolist() == ["projection"]
    assert "dense matrix" in table.refused["sqp"]
    with pytest.raises(ValueError, match="'typo'"):
        compare_solvers(None, 1.0, methods=["sqp", "typo"])


def test_malformed_sparse_hessian_raises_value_error():
    matrix = sparse.csr_array(np.eye(2))
    matrix.indices[1] = 10**6
    with pytest.raises(ValueError, match="hess returns is a malformed"):
        minimize_l1(lambda x: (x @ x / 2 - x.sum(), x - 1), [0.1, 0.1], hess=lambda x: matrix)
