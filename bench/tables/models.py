"""The compared models. Each is fitted from the raw frame, on one thread."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import ParameterSampler

import sparsemlp
from bench.tables.protocol import Table

# The prefix of each model's class, and its parameters.
SPARSEMLP_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("SparseMLP", {}),
    "eight_networks": ("SparseMLP", {"n_networks": 8}),
    "ensemble": ("SparseMLPEnsemble", {}),
    "no_curves": ("SparseMLP", {"curves": False}),
    "no_text": ("SparseMLP", {"text_features": None}),
}
BASELINES = ("lightgbm", "catboost", "lightgbm_search")

N_TRIALS = 20
SEARCH_SPACE = {
    "learning_rate": stats.loguniform(0.03, 0.2),
    "num_leaves": [4, 8, 16, 31, 64, 128],
    "min_child_samples": [2, 5, 10, 20, 50, 100],
    "colsample_bytree": stats.uniform(0.4, 0.6),
    "subsample": stats.uniform(0.6, 0.4),
    "subsample_freq": [1],
    "reg_lambda": stats.loguniform(0.01, 30),
    "cat_smooth": stats.loguniform(1, 100),
}
MAX_TREES, EARLY_STOPPING_ROUNDS = 1000, 30


def list_categorical_columns(X: pd.DataFrame, table: Table) -> list[str]:
    return list({*table.categories, *X.select_dtypes(exclude=["number", "bool", "datetime"])})


def prepare_frame(model_name: str, X: pd.DataFrame, table: Table) -> pd.DataFrame:
    """The frame that the model takes: baselines need declared categories, and dates as numbers."""
    if model_name in SPARSEMLP_MODELS:
        return X
    categorical_columns = list_categorical_columns(X, table)
    X = X.assign(**{name: X[name].astype("int64") for name in X.select_dtypes("datetime")})
    for name in categorical_columns:
        if model_name == "catboost":
            X[name] = X[name].astype(object).fillna("missing").astype(str)
        else:
            X[name] = X[name].astype("category")
    # LightGBM rejects some characters in names.
    return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1)


def fit_model(
    model_name: str, X: pd.DataFrame, y: np.ndarray, table: Table, time_column: str | None = None
) -> Any:
    """`time_column` names the column that orders the rows, if it is not a date."""
    suffix = "Regressor" if table.is_regression else "Classifier"
    X = prepare_frame(model_name, X, table)
    if model_name in SPARSEMLP_MODELS:
        prefix, parameters = SPARSEMLP_MODELS[model_name]
        model = getattr(sparsemlp, prefix + suffix)(
            categorical_features=table.categories or None, random_state=0, **parameters
        )
        if time_column is not None:
            model.set_params(time_column=time_column)
        return model.fit(X, y)

    if model_name == "catboost":
        import catboost

        model = getattr(catboost, f"CatBoost{suffix}")(
            thread_count=1, verbose=False, allow_writing_files=False
        )
        return model.fit(X, y, cat_features=list(X.select_dtypes(exclude=["number", "bool"])))

    import lightgbm

    model = getattr(lightgbm, f"LGBM{suffix}")(n_jobs=1, verbose=-1)
    if model_name == "lightgbm_search":
        model.set_params(**search_lightgbm_parameters(type(model), X, y, table))
    return model.fit(X, y)


def search_lightgbm_parameters(
    model_class: type, X: pd.DataFrame, y: np.ndarray, table: Table
) -> dict[str, Any]:
    """The best of the defaults and random trials, each stopped early on a fifth of the rows."""
    import lightgbm

    is_validation = np.random.default_rng(0).permutation(len(y)) < len(y) // 5
    if not table.is_regression:
        # LightGBM needs every class among the training rows.
        is_validation[np.unique(y, return_index=True)[1]] = False
    X_train, y_train = X[~is_validation], y[~is_validation]
    validation = {"eval_X": X[is_validation], "eval_y": y[is_validation]}

    trials = []
    for parameters in [{}, *ParameterSampler(SEARCH_SPACE, N_TRIALS - 1, random_state=0)]:
        model = model_class(n_estimators=MAX_TREES, n_jobs=1, verbose=-1, **parameters)
        stopping = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)
        model.fit(X_train, y_train, callbacks=[stopping], **validation)
        (loss,) = model.best_score_["valid_0"].values()
        trials.append((loss, parameters | {"n_estimators": model.best_iteration_}))
    return min(trials, key=lambda trial: trial[0])[1]
