"""Default models on a raw table, compared with scikit-learn's on the preprocessed table."""

import time
import warnings

import numpy as np
import pandas as pd
from houses import make_houses
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sparsemlp import L1Regressor, SparseMLPRegressor

CATEGORICAL_COLUMNS = ["district", "heating", "agent"]


def prepare_table(table):
    """scikit-learn needs its dates as numbers and its categories declared."""
    days = (pd.to_datetime(table.sold) - pd.Timestamp("2021-01-01")).dt.days
    return table.assign(sold=days).astype(dict.fromkeys(CATEGORICAL_COLUMNS, "category"))


def make_sklearn_network():
    numeric_pipeline = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), CATEGORICAL_COLUMNS), remainder=numeric_pipeline
    )
    network = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return make_pipeline(columns, network)


def main():
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn")
    table = make_houses(6000)
    print(f"Synthetic house sales, half of them held out:\n\n{table.head()}\n")
    X, y, n_train = table.drop(columns="price"), table["price"], len(table) // 2
    network = SparseMLPRegressor(random_state=0)
    models = {
        "sparsemlp's network": (network, X),
        "sparsemlp's Lasso": (L1Regressor(), X),
        "scikit-learn's boosting": (
            HistGradientBoostingRegressor(random_state=0),
            prepare_table(X),
        ),
        "scikit-learn's network": (make_sklearn_network(), prepare_table(X)),
    }
    print(f"{'model':25}mean error   fit (ms)")
    for name, (model, inputs) in models.items():
        start_time = time.perf_counter()
        model.fit(inputs[:n_train], y[:n_train])
        seconds = time.perf_counter() - start_time
        error = np.mean(np.abs(model.predict(inputs[n_train:]) - y[n_train:]))
        print(f"{name:25}{error:10,.0f}{1000 * seconds:11.0f}")
    importances = ", ".join(
        f"{name} {importance:.0%}" for name, importance in network.get_importances().items()
    )
    print(f"\nThe network has {network.n_units_} hidden units. Its columns: {importances}.")


if __name__ == "__main__":
    main()
