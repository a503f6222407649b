"""Time linear fits from data frames with categories, against glum and scikit-learn.

Baselines have no group penalty, so there are two comparisons. "error" starts from the raw frame,
and takes each library's quickest fit among those whose held-out error meets a target. "objective"
gives all the same ridge problem, to a relative suboptimality of 1e-6.
"""

import argparse
import re
import warnings
from functools import partial
from statistics import geometric_mean

import glum
import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import sparsemlp
from bench.linear.compare import find_loosest_tolerance
from bench.linear.timing import collect_with_timeout, make_timed_run
from bench.tables import protocol

# The target error is this multiple of the larger of sparsemlp's and the baselines' minimum errors.
ERROR_MARGIN = 1.005
L1_ALPHAS = 10.0 ** np.arange(-1.5, -4.6, -0.5)
RIDGES = 10.0 ** np.arange(2.5, -0.6, -0.5)  # each is alpha times the rows
BASELINE_TIMEOUT_SECONDS = 1.5


class Task:
    """Four fifths of a table's rows to train on. Dates are numbers, and y is standardised."""

    def __init__(self, name):
        table = protocol.load_table(name)
        X, y, integer_categories = table.X, table.y, table.categories
        self.is_regression = table.is_regression
        dates = X.select_dtypes("datetime").columns
        X = X.astype(dict.fromkeys(dates, "int64") | dict.fromkeys(X.select_dtypes(bool), float))
        self.name, self.integer_categories, self.n_classes = (
            name,
            integer_categories,
            0 if self.is_regression else y.max() + 1,
        )
        self.numeric = [
            column for column in X.select_dtypes("number") if column not in integer_categories
        ]
        self.categories = [column for column in X if column not in self.numeric]
        y = (y - y.mean()) / y.std() if self.is_regression else y
        order = np.random.default_rng(1).permutation(len(y))
        test, train = np.split(order, [len(y) // 5])
        self.X, self.y, self.X_test, self.y_test = X.iloc[train], y[train], X.iloc[test], y[test]

    def compute_error(self, predict):
        """The root of the mean squared error, or the log loss."""
        predicted = predict(self.X_test)
        if self.is_regression:
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        return float(-np.log(predicted[np.arange(len(predicted)), self.y_test]).mean())

    def preprocess(self):
        """Leave nothing in X that libraries would encode differently."""
        numeric = self.X[self.numeric]
        numeric = ((numeric - numeric.mean()) / numeric.std()).fillna(0)
        for name in self.categories:
            codes = pd.factorize(self.X[name], use_na_sentinel=False)[0]
            counts = np.bincount(codes)
            codes = np.where(counts[codes] > 1, codes, counts.argmax())
            numeric = numeric.assign(**{name: pd.Series(codes, numeric.index).map("v{}".format)})
        self.X, self.integer_categories = numeric.loc[:, numeric.nunique() > 1], []
        self.numeric = [name for name in self.numeric if name in self.X]
        self.categories = [name for name in self.categories if name in self.X]


def get_predict_function(task, model):
    return model.predict if task.is_regression else model.predict_proba


def fit_sparsemlp(task, alpha, l1_ratio, is_preprocessed=False, **options):
    """Each library's fit gives a function that predicts, and the weights."""
    model_class = sparsemlp.L1Regressor if task.is_regression else sparsemlp.L1Classifier
    options |= {
        "standardize": not is_preprocessed,
        "categorical_features": task.integer_categories or None,
    }
    model = model_class(alpha, l1_ratio=l1_ratio, **options).fit(task.X, task.y)
    return get_predict_function(task, model), model.coef_


def fit_glum(task, alpha, l1_ratio, is_preprocessed=False, tol=None):
    numeric, levels = task.X[task.numeric], task.X[task.categories].astype("category")
    if not is_preprocessed:
        means, stds = numeric.mean(), numeric.std().replace(0, 1)
        incomplete_columns = numeric.columns[numeric.isna().any()]

    def build_frame(numeric, levels):
        if not is_preprocessed:
            missing_indicators = (
                numeric[incomplete_columns].isna().add_suffix(" missing").astype(float)
            )
            numeric = pd.concat([((numeric - means) / stds).fillna(0), missing_indicators], axis=1)
        return pd.concat([numeric, levels], axis=1)

    model = glum.GeneralizedLinearRegressor(
        family="normal" if task.is_regression else "binomial",
        alpha=alpha,
        l1_ratio=l1_ratio,
        gradient_tol=tol,
        cat_missing_method="zero",
    ).fit(build_frame(numeric, levels), task.y)

    def predict(X):
        mean = model.predict(build_frame(X[task.numeric], X[task.categories].astype(levels.dtypes)))
        return mean if task.is_regression else np.c_[1 - mean, mean]

    return predict, model.coef_


def fit_sklearn(task, alpha, l1_ratio, is_preprocessed=False, **options):
    n_rows = len(task.y)
    if not task.is_regression:
        model = linear_model.LogisticRegression(
            alpha=alpha * n_rows, l1_ratio=l1_ratio, max_iter=10_000, **options
        )
    elif l1_ratio:
        model = linear_model.Lasso(alpha, **options)
    else:
        model = linear_model.Ridge(alpha * n_rows, **options)
    scale = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encode = make_column_transformer(
        ("passthrough" if is_preprocessed else scale, task.numeric),
        (OneHotEncoder(handle_unknown="ignore"), task.categories),
        sparse_threshold=1,
    )
    return get_predict_function(task, make_pipeline(encode, model).fit(task.X, task.y)), model.coef_


def get_baseline_fits(task, l1_ratios):
    """glum lacks the softmax loss."""
    fits = {"scikit-learn": fit_sklearn}
    if task.n_classes <= 2:
        fits["glum"] = fit_glum
    found = {
        f"{name}, {'lasso' if l1_ratio else 'ridge'}": partial(fit, task, l1_ratio=l1_ratio)
        for l1_ratio in l1_ratios
        for name, fit in fits.items()
    }
    if not task.is_regression:
        found["scikit-learn, Newton"] = partial(
            fit_sklearn, task, l1_ratio=0, solver="newton-cholesky"
        )
    if task.n_classes == 2 and 1 in l1_ratios:
        found["liblinear"] = partial(fit_sklearn, task, l1_ratio=1, solver="liblinear")
    return found


def scan_alphas(task, fit, alphas):
    """Each alpha with its seconds and error, until the error increases."""
    run, min_error = make_timed_run(fit, lambda result: [task.compute_error(result[0])]), np.inf
    for alpha in alphas:
        seconds, error = run(alpha)
        yield seconds, error, alpha
        if error > min_error * (ERROR_MARGIN + 0.005):
            return
        min_error = min(min_error, error)


def measure_best_time(n_rounds, call):
    return min(make_timed_run(lambda _: call(), lambda _: ())(None)[0] for _ in range(n_rounds))


def compare_at_equal_error(task):
    """The seconds of each library that reaches the target error, with its error."""
    fits = {"sparsemlp": partial(fit_sparsemlp, task, l1_ratio=1)} | get_baseline_fits(task, [0, 1])
    scans = {}
    for name, fit in fits.items():
        alphas = L1_ALPHAS if fit.keywords["l1_ratio"] else RIDGES / len(task.y)
        scans[name] = collect_with_timeout(
            BASELINE_TIMEOUT_SECONDS, scan_alphas(task, fit, alphas)
        )[0]
    min_error = {name: min(row[1] for row in rows) for name, rows in scans.items() if rows}
    target = ERROR_MARGIN * max(min_error.pop("sparsemlp"), min(min_error.values()))
    accurate = {name: [row for row in rows if row[1] <= target] for name, rows in scans.items()}
    fastest = {name: min(rows) for name, rows in accurate.items() if rows}
    return {
        name: (measure_best_time(3 if seconds < 0.5 else 1, partial(fits[name], alpha)), error)
        for name, (seconds, error, alpha) in fastest.items()
    }


def compare_at_equal_objective(task):
    task.preprocess()
    alpha = 1 / len(task.y)

    def compute_objective(predict, coefs):
        predicted = predict(task.X)
        if task.is_regression:
            losses = (predicted - task.y) ** 2 / 2
        else:
            losses = -np.log(predicted[np.arange(len(task.y)), task.y])
        return losses.mean() + alpha / 2 * np.sum(coefs**2)

    fits = {"sparsemlp": partial(fit_sparsemlp, task, l1_ratio=0)} | get_baseline_fits(task, [0])
    optimum, times = (
        compute_objective(*fits["sparsemlp"](alpha, is_preprocessed=True, tol=1e-6)),
        {},
    )
    for name, fit in fits.items():
        run = make_timed_run(
            lambda tol, fit=fit: fit(alpha, is_preprocessed=True, tol=tol), lambda result: result
        )
        found = find_loosest_tolerance(
            run,
            lambda *result: compute_objective(*result) / optimum - 1,
            1,
            BASELINE_TIMEOUT_SECONDS,
        )
        if found:
            n_rounds = 3 if found["seconds"] < 0.5 else 1
            times[name] = min(run(found["tol"])[0] for _ in range(n_rounds)), None
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("equal", choices=["error", "objective"])
    parser.add_argument("--only", default="", help="a pattern for the tables' names")
    arguments, ratios = parser.parse_args(), []
    warnings.simplefilter("ignore")
    compare = compare_at_equal_error if arguments.equal == "error" else compare_at_equal_objective
    print("| Table | sparsemlp, ms | Fastest baseline | Its ms | Ratio | Errors |")
    print("|---|--:|---|--:|--:|---|")
    for name in filter(re.compile(arguments.only).search, protocol.list_tables()):
        if name not in protocol.NUMERIC_SETS and (task := Task(name)).categories:
            times = compare(task)
            seconds, error = times.pop("sparsemlp", (np.inf, None))
            baseline = min(times, key=times.get, default=None)
            baseline_seconds, baseline_error = times.get(baseline, (np.nan, None))
            ratios += [baseline_seconds / seconds] if baseline else []
            errors = f"{error:.4f}, {baseline_error:.4f}" if error else ""
            cells = f"{1e3 * seconds:.1f} | {baseline} | {1e3 * baseline_seconds:.1f}"
            cells += f" | {baseline_seconds / seconds:.1f}"
            print(f"| {name} | {cells} | {errors} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}x, lowest {min(ratios):.1f}x")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
