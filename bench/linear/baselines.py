"""Each library's fit of a problem: `run(tol)` returns the seconds, the weights and the intercepts.

Every library gets X in the layout that it prefers, converted before the clock starts.
"""

import tempfile
from functools import cache, partial
from pathlib import Path

import celer
import glum
import numpy as np
import skglm
from scipy import sparse
from sklearn import linear_model, svm

import sparsemlp
from bench.linear import servers
from bench.linear.problems import GROUP_SIZE, N_FOLDS, Problem
from bench.linear.timing import make_timed_run


def make_estimator_run(make_model, X, y):
    return make_timed_run(
        lambda tol: make_model(tol=tol).fit(X, y), lambda fit: (fit.coef_, fit.intercept_)
    )


def make_sparsemlp_run(problem):
    if problem.task == "path":
        return make_timed_run(
            lambda tol: sparsemlp.l1_path(
                problem.X, problem.y, alphas=problem.alphas, tol=tol, **problem.options
            ),
            lambda path: (path.coefs, path.intercepts),
        )
    if problem.task == "cv":
        make_model = sparsemlp.L1ClassifierCV if problem.classifies else sparsemlp.L1RegressorCV
        return make_estimator_run(
            partial(make_model, problem.alphas, cv=problem.folds, **problem.options),
            problem.X,
            problem.y,
        )
    make_model = sparsemlp.L1Classifier if problem.classifies else sparsemlp.L1Regressor
    return make_estimator_run(
        partial(make_model, problem.alphas[0], **problem.options), problem.X, problem.y
    )


def to_row_major(X):
    return X.tocsr() if sparse.issparse(X) else np.ascontiguousarray(X)


def make_centered_path_run(problem, solve_path):
    """For a function that follows a Lasso's path with no intercept. Centring is not timed."""
    means, y_mean = problem.X.mean(axis=0), problem.y.mean()
    X, y = np.asfortranarray(problem.X - means), problem.y - y_mean
    return make_timed_run(
        lambda tol: solve_path(X, y, tol=tol)[1], lambda W: (W.T, y_mean - means @ W)
    )


def make_warm_start_run(problem, make_model, factor=1):
    """For an estimator with no path function of its own."""

    def fit_path(tol):
        model = make_model(tol=tol, warm_start=True)
        fits = (
            model.set_params(alpha=factor * alpha).fit(problem.X, problem.y)
            for alpha in problem.alphas
        )
        return [(fit.coef_.copy(), np.copy(fit.intercept_)) for fit in fits]

    return make_timed_run(fit_path, lambda points: zip(*points, strict=True))


def make_lasso_run(problem, library, path, **options):
    """For scikit-learn's interface."""
    if problem.task == "cv":
        return make_estimator_run(
            partial(library.LassoCV, alphas=problem.alphas, cv=problem.folds, **options),
            problem.X,
            problem.y,
        )
    make_model = partial(library.Lasso, problem.alphas[0], **options)
    if problem.task != "path":
        return make_estimator_run(make_model, problem.X, problem.y)
    if sparse.issparse(problem.X):
        return make_warm_start_run(problem, make_model)
    return make_centered_path_run(problem, partial(path, alphas=problem.alphas, **options))


def make_sklearn_run(problem, precompute=False, solver="saga"):
    if problem.model == "lasso":
        return make_lasso_run(
            problem, linear_model, linear_model.lasso_path, precompute=precompute, max_iter=10**6
        )
    common_options = {"solver": solver, "max_iter": 10**6}
    # The logistic models' alpha is for the summed loss.
    if problem.task == "cv":
        alphas = problem.alphas * len(problem.folds[0][0])
        common_options |= {"alphas": alphas, "cv": problem.folds, "scoring": "neg_log_loss"}
        make_model = partial(linear_model.LogisticRegressionCV, l1_ratios=[1], **common_options)
    elif problem.model == "poisson":
        make_model = partial(
            linear_model.PoissonRegressor, alpha=problem.alphas[0], l1_ratio=1, **common_options
        )
    else:
        common_options |= {"alpha": problem.alphas[0] * len(problem.y), "random_state": 0}
        make_model = partial(linear_model.LogisticRegression, l1_ratio=1, **common_options)
    if problem.task == "path":
        return make_warm_start_run(problem, make_model, len(problem.y))
    return make_estimator_run(
        make_model, to_row_major(problem.X) if solver == "saga" else problem.X, problem.y
    )


def make_liblinear_run(problem):
    # liblinear penalises the intercept, and a large constant feature makes that negligible.
    common_options = {
        "C": 1 / (problem.alphas[0] * len(problem.y)),
        "intercept_scaling": 1000,
        "max_iter": 10**5,
    }
    if problem.model == "logistic":
        make_model = partial(linear_model.LogisticRegression, l1_ratio=1, solver="liblinear")
    else:
        make_model = partial(svm.LinearSVC, penalty="l1", dual=False)
    return make_estimator_run(
        partial(make_model, random_state=0, **common_options), to_row_major(problem.X), problem.y
    )


@cache
def compile_skglm(model, is_sparse):
    make_uncompiled_skglm_run(Problem(model, "sms_spam" if is_sparse else "colon", "0.1"))(1e-6)


def make_skglm_run(problem):
    compile_skglm(problem.model, sparse.issparse(problem.X))
    return make_uncompiled_skglm_run(problem)


def make_uncompiled_skglm_run(problem):
    alpha, n_groups = problem.alphas[0], problem.X.shape[1] // GROUP_SIZE

    def make_general_model(datafit, solver, tol):
        return skglm.GeneralizedLinearEstimator(
            datafit, skglm.penalties.L1(alpha), solver(tol=tol, max_iter=1000)
        )

    make_model = {
        "lasso": partial(skglm.Lasso, alpha, max_iter=1000),
        "logistic": partial(skglm.SparseLogisticRegression, alpha, max_iter=1000),
        "huber": partial(make_general_model, skglm.datafits.Huber(1.0), skglm.solvers.AndersonCD),
        "poisson": partial(make_general_model, skglm.datafits.Poisson(), skglm.solvers.ProxNewton),
        "group": partial(skglm.GroupLasso, GROUP_SIZE, alpha, np.full(n_groups, GROUP_SIZE**0.5)),
    }[problem.model]
    return (
        make_warm_start_run(problem, make_model)
        if problem.task == "path"
        else make_estimator_run(make_model, problem.X, problem.y)
    )


def make_celer_run(problem):
    if problem.model == "group":
        make_model = partial(
            celer.GroupLasso, GROUP_SIZE, problem.alphas[0] * GROUP_SIZE**0.5, max_iter=1000
        )
        return make_estimator_run(make_model, problem.X, problem.y)
    return make_lasso_run(problem, celer, partial(celer.celer_path, pb="lasso"), max_iter=1000)


def make_glum_run(problem):
    family = {"lasso": "normal", "logistic": "binomial", "poisson": "poisson"}[problem.model]

    def make_model(tol, **penalty):
        return glum.GeneralizedLinearRegressor(
            l1_ratio=1, family=family, gradient_tol=tol, max_iter=1000, **penalty
        )

    if problem.task == "path":
        return make_timed_run(
            lambda tol: make_model(tol, alphas=problem.alphas, alpha_search=True).fit(
                problem.X, problem.y
            ),
            lambda fit: (fit.coef_path_, fit.intercept_path_),
        )
    return make_estimator_run(partial(make_model, alpha=problem.alphas[0]), problem.X, problem.y)


def make_adelie_run(problem, n_warm=0):
    """`n_warm` larger penalties lead up to a single fit, which is often faster than a cold one."""
    y, lambdas = (
        problem.y.astype(float),
        np.r_[problem.alphas[0] * 2.0 ** np.arange(n_warm, 0, -1), problem.alphas],
    )
    n_outputs, options = 1, {}
    if problem.model == "grouped_softmax":
        # adelie divides this loss by the number of classes, and weighs each group by its root.
        n_outputs = problem.y.max() + 1
        y, lambdas = np.eye(n_outputs)[problem.y], lambdas / n_outputs**1.5
    families = {
        "logistic": "binomial",
        "probit": "binomial",
        "poisson": "poisson",
        "grouped_softmax": "multinomial",
    }
    link = {"link": "probit"} if problem.model == "probit" else {}
    glm = families.get(problem.model, "gaussian"), {"y": y} | link
    if problem.model == "group":
        options["groups"] = np.arange(0, problem.X.shape[1], GROUP_SIZE)
    if problem.task == "cv":
        options |= {"min_ratio": 0.01, "n_folds": N_FOLDS, "seed": 0}
        return servers.make_adelie_run(problem.X, "cv_grpnet", *glm, options)
    return servers.make_adelie_run(
        problem.X, "grpnet", *glm, options | {"lmda_path": lambdas}, n_outputs, n_warm
    )


def make_glmnet_run(problem, n_warm=0):
    """The time is taken inside R."""
    temporary_directory = tempfile.TemporaryDirectory()
    arrays = {
        "y": problem.y,
        "alphas": problem.alphas,
        "folds": problem.fold_indices,
        "shape": problem.X.shape,
    }
    if sparse.issparse(problem.X):
        arrays |= {"data": problem.X.data, "indices": problem.X.indices, "indptr": problem.X.indptr}
    else:
        arrays["data"] = problem.X.T
    for name, values in arrays.items():
        np.asarray(values, float).tofile(Path(temporary_directory.name, name))
    process = servers.get_server("Rscript", Path(__file__).with_name("glmnet.R"))
    return lambda tol: servers.request_fit(
        process, temporary_directory.name, problem.model, problem.task, tol, n_warm
    )


GLMNET = "lasso logistic softmax grouped_softmax poisson probit"
ADELIE = "lasso logistic grouped_softmax poisson probit group"
NEWTON = "logistic softmax poisson"
# Each baseline's fit and its models: for one penalty, along a path, and with cross-validation.
BASELINES = {
    "adelie": (make_adelie_run, ADELIE, ADELIE, ADELIE),
    "adelie, warmed": (partial(make_adelie_run, n_warm=4), ADELIE, "", ""),
    "scikit-learn, Gram": (partial(make_sklearn_run, precompute=True), "lasso", "lasso", "lasso"),
    "glmnet": (make_glmnet_run, GLMNET, GLMNET, GLMNET),
    "glmnet, warmed": (partial(make_glmnet_run, n_warm=4), GLMNET, "", ""),
    "skglm": (make_skglm_run, "lasso logistic huber poisson group", "lasso logistic", ""),
    "celer": (
        make_celer_run,
        "lasso group",
        "lasso",
        "",
    ),  # its LassoCV fails from scikit-learn 1.9
    "scikit-learn": (make_sklearn_run, "lasso logistic softmax", "lasso", "lasso"),
    "scikit-learn, Newton": (
        partial(make_sklearn_run, solver="newton-cd"),
        NEWTON,
        *["logistic"] * 2,
    ),
    "scikit-learn, Newton on Gram": (
        partial(make_sklearn_run, solver="newton-cd-gram"),
        NEWTON,
        *["logistic"] * 2,
    ),
    "liblinear": (make_liblinear_run, "logistic squared_hinge", "", ""),
    "glum": (make_glum_run, "lasso logistic poisson", "lasso logistic", ""),
}


def get_fit_builders(problem):
    """A function that prepares each library's `run`, by name."""
    column = {"path": 2, "cv": 3}.get(problem.task, 1)
    names = [
        name for name, baseline in BASELINES.items() if problem.model in baseline[column].split()
    ]
    if problem.X.shape[0] < problem.X.shape[1]:
        names = [name for name in names if not name.endswith("Gram")]
    if sparse.issparse(problem.X):
        names = [name for name in names if name != "scikit-learn, Gram"]
    return {"sparsemlp": make_sparsemlp_run} | {name: BASELINES[name][0] for name in names}
