"""Each library's fit of a problem. `run(tol)` gives the seconds, the weights and the intercepts."""

import tempfile
from pathlib import Path

import glum
import numpy as np
import skglm
from sklearn import linear_model
from sksurv.linear_model import CoxnetSurvivalAnalysis

import sparsemlp
from bench.glm.problems import POWER, QUANTILE
from bench.linear import servers
from bench.linear.timing import make_timed_run


def get_solution(model):
    return model.coef_, model.intercept_


def make_sparsemlp_run(problem):
    if problem.task == "path":
        return make_timed_run(
            lambda tol: sparsemlp.l1_path(
                problem.X, problem.y, alphas=problem.alphas, tol=tol, **problem.options
            ),
            lambda path: (path.coefs, path.intercepts),
        )
    model = (
        sparsemlp.L1Cox(standardize=False)
        if problem.model == "cox"
        else sparsemlp.L1Regressor(**problem.options)
    )
    return make_timed_run(
        lambda tol: model.set_params(alpha=problem.alphas[0], tol=tol).fit(problem.X, problem.y),
        get_solution,
    )


def make_warm_start_run(problem, make_model, y):
    """For a library whose paths are fits that start from one another."""

    def call(tol):
        model = make_model(tol)
        return [
            tuple(map(np.copy, get_solution(model(alpha).fit(problem.X, y))))
            for alpha in problem.alphas
        ]

    return make_timed_run(call, lambda fits: zip(*fits, strict=True))


def make_sklearn_run(problem):
    def make_model(tol):
        if problem.model == "quantile":
            model = linear_model.QuantileRegressor(quantile=QUANTILE)
        else:
            model = linear_model.MultiTaskLasso(tol=tol, max_iter=10**5, warm_start=True)
        return lambda alpha: model.set_params(alpha=alpha)

    if problem.task == "fit":
        return make_warm_start_run(problem, make_model, problem.y)
    means = problem.y.mean(axis=0)
    return make_timed_run(
        lambda tol: linear_model.lasso_path(
            problem.X, problem.y - means, alphas=problem.alphas, tol=tol, max_iter=10**5
        ),
        lambda path: (np.moveaxis(path[1], 2, 0), np.tile(means, len(problem.alphas))),
    )


def make_sklearn_glm_run(problem):
    def make_model(tol):
        model = linear_model.TweedieRegressor(
            power=2 if problem.model == "gamma" else POWER,
            l1_ratio=1,
            tol=tol,
            max_iter=1000,
            warm_start=True,
        )
        return lambda alpha: model.set_params(alpha=alpha)

    return make_warm_start_run(problem, make_model, problem.y)


def make_skglm_run(problem):
    def make_model(tol):
        model = skglm.MultiTaskLasso(tol=tol, max_iter=1000, warm_start=True)
        return lambda alpha: model.set_params(alpha=alpha)

    def solve_path(tol, X=problem.X, y=problem.y, alphas=problem.alphas):
        is_cox, n_columns, fits = problem.model == "cox", X.shape[1], []
        datafit = skglm.datafits.Cox() if is_cox else skglm.datafits.Gamma()
        y = np.ascontiguousarray(y[:, ::-1]) if is_cox else y
        solver = skglm.solvers.ProxNewton(tol=tol, max_iter=1000, fit_intercept=not is_cox)
        w, scores = np.zeros(n_columns + (not is_cox)), np.zeros(len(y))
        for alpha in alphas:
            w = solver.solve(X, y, datafit, skglm.penalties.L1(alpha), w, scores)[0]
            fits.append((w[:n_columns].copy(), w[n_columns:].sum()))
        return fits

    # These small fits compile it.
    X, y = np.asfortranarray(problem.X[:50, :5]), problem.y[:50]
    if problem.model == "targets":
        make_model(1e-9)(problem.alphas[-1] / 100).fit(X, y)
        return make_warm_start_run(problem, make_model, problem.y)
    solve_path(1e-3, X, y, problem.alphas[-1:] / 100)
    return make_timed_run(solve_path, lambda fits: zip(*fits, strict=True))


def make_glum_run(problem):
    family = "gamma" if problem.model == "gamma" else glum.TweedieDistribution(POWER)
    common_options = {"l1_ratio": 1, "family": family, "link": "log", "max_iter": 1000}
    common_options |= (
        {"alpha": problem.alphas[0]}
        if problem.task == "fit"
        else {"alpha": list(problem.alphas), "alpha_search": True}
    )
    return make_timed_run(
        lambda tol: glum.GeneralizedLinearRegressor(gradient_tol=tol, **common_options).fit(
            problem.X, problem.y
        ),
        get_solution
        if problem.task == "fit"
        else lambda fit: (fit.coef_path_, fit.intercept_path_),
    )


def make_adelie_run(problem):
    if problem.model == "cox":
        times = {
            "start": np.zeros(len(problem.y)),
            "stop": problem.y[:, 1].copy(),
            "status": problem.y[:, 0].copy(),
        }
        options = {"lmda_path": problem.alphas, "intercept": False}
        return servers.make_adelie_run(problem.X, "grpnet", "cox", times, options)
    # Its loss is a mean over the targets too.
    width = problem.y.shape[1]
    options = {"lmda_path": problem.alphas / width, "penalty": np.ones(problem.X.shape[1])}
    return servers.make_adelie_run(
        problem.X, "grpnet", "multigaussian", {"y": problem.y}, options, width
    )


def make_sksurv_run(problem):
    y = np.rec.fromarrays([problem.y[:, 0] > 0, problem.y[:, 1]])
    model = CoxnetSurvivalAnalysis(alphas=problem.alphas, l1_ratio=1.0, max_iter=10**7)
    return make_timed_run(
        lambda tol: model.set_params(tol=tol).fit(problem.X, y),
        lambda fit: (fit.coef_.T, np.zeros(fit.coef_.shape[1])),
    )


def make_glmnet_run(problem):
    """The time is taken inside R."""
    temporary_directory = tempfile.TemporaryDirectory()
    for name, values in {"X": problem.X.T, "y": problem.y.T, "alphas": problem.alphas}.items():
        np.asarray(values, float).tofile(Path(temporary_directory.name, name))
    process = servers.get_server("Rscript", Path(__file__).with_name("glmnet.R"))
    return lambda tol: servers.request_fit(
        process, temporary_directory.name, problem.model, len(problem.y), tol
    )


# With the models that each has, and its loosest tolerance to try.
BASELINES = {
    "adelie": (make_adelie_run, "cox targets", 1e-5),
    "scikit-survival": (make_sksurv_run, "cox", 1e-5),
    "scikit-learn's GLM": (make_sklearn_glm_run, "gamma tweedie", 1e-2),
    "glum": (make_glum_run, "gamma tweedie", 1e-2),
    "glmnet": (make_glmnet_run, "gamma tweedie cox targets", 1e-5),
    "skglm": (make_skglm_run, "gamma cox targets", 1e-2),
    "scikit-learn": (make_sklearn_run, "targets quantile", 1e-2),
}
