"""A generated table predicts the same in every container, after CSV or JSON, and in ONNX."""

import io
import json
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import sparsemlp as sm

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROW_COUNT = 120
SEEDS = range(4)
LEVEL_SETS = {
    "zone": ["North End", "Süd", "east", "a,b"],
    "zip": ["02134", "00501", "10001", "94110"],
    "plan": [1, 2, 30, 400],
    "cell": [2**60 + 2**20 * k + 1 for k in range(4)],
    "dose": [0.1, 0.25, 0.3, 2.0],
    "member": [True, False],
    "term": [pd.Timedelta(days=days) for days in (30, 90, 365)],
}


def generate_table(seed):
    """Return a table with every kind of column, of which a random half have missing values."""
    rng = np.random.default_rng(seed)
    columns = {
        name: [levels[i] for i in rng.integers(len(levels), size=ROW_COUNT)]
        for name, levels in LEVEL_SETS.items()
    }
    seconds = pd.to_timedelta(rng.integers(0, 10**8, ROW_COUNT), "s")
    columns |= {
        "amount": rng.normal(size=ROW_COUNT).round(6).tolist(),
        "count": rng.integers(50, size=ROW_COUNT).tolist(),
        "local": list(pd.Timestamp("2021-01-01") + seconds),
        "zoned": list(pd.Timestamp("2019-01-01", tz="Europe/Paris") + rng.permutation(seconds)),
        "wait": list(pd.to_timedelta(rng.integers(0, 10**6, ROW_COUNT), "s")),
    }
    for name in rng.permutation(list(columns))[: len(columns) // 2]:
        columns[name] = [None if rng.random() < 0.15 else value for value in columns[name]]
    table = pd.DataFrame({name: pd.array(values) for name, values in columns.items()})
    return table, rng.normal(size=ROW_COUNT)


@cache
def fit_generated_table(seed):
    table, y = generate_table(seed)
    model = sm.L1Regressor(1e-4, categorical_features=list(LEVEL_SETS)).fit(table, y)
    assert model.get_support().all()
    return table, model, model.predict(table)


def to_csv(table):
    return io.StringIO(table.to_csv(index=False))


def to_json(table):
    return table.to_json(orient="records", date_format="iso")


CONVERSIONS = {
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "record batch": lambda table: pa.RecordBatch.from_pandas(table, preserve_index=False),
    "arrow dtypes": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda table: table.astype(object),
    "strings": lambda table: table.astype("string"),
    "categories": lambda table: table.astype("category"),
    "float32": lambda table: table.astype({"dose": "Float32", "plan": "Float32"}),
    "naive times": lambda table: table.assign(zoned=table.zoned.dt.tz_localize(None)),
    "records": lambda table: table.to_dict("records"),
    "dict of lists": lambda table: table.to_dict("list"),
    "dict of series": lambda table: dict(table.items()),
    "pandas csv": lambda table: pd.read_csv(to_csv(table)),
    "polars csv": lambda table: pl.read_csv(to_csv(table)),
    "json": lambda table: json.loads(to_json(table)),
    "polars json": lambda table: pl.read_json(io.StringIO(to_json(table))),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
@pytest.mark.parametrize("seed", SEEDS)
def test_converted_table_predicts_the_same_in_a_batch_and_row_by_row(seed, conversion):
    table, model, expected = fit_generated_table(seed)
    convert = CONVERSIONS[conversion]
    assert_allclose(model.predict(convert(table)), expected, atol=1e-9)
    for index in np.random.default_rng(seed).choice(ROW_COUNT, 4):
        row = table[index : index + 1].reset_index(drop=True)
        assert_allclose(model.predict(convert(row)), expected[index], atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_row_series_and_dict_predict_as_the_frame_does(seed):
    table, model, expected = fit_generated_table(seed)
    for index in range(5):
        row = table.iloc[index]
        for X in (row, row[::-1], row.to_dict()):
            assert_allclose(model.predict(X), expected[index], atol=1e-9)


@pytest.mark.parametrize("conversion", ["polars", "record batch", "records", "pandas csv", "json"])
@pytest.mark.parametrize("seed", SEEDS[:2])
def test_converted_table_fits_the_same_model(seed, conversion):
    table, y = generate_table(seed)
    X = CONVERSIONS[conversion](table)
    model = sm.L1Regressor(1e-2, categorical_features=list(LEVEL_SETS), tol=1e-10)
    assert_allclose(model.fit(X, y).predict(X), model.fit(table, y).predict(table), atol=1e-6)


def make_onnx_feed(session, table, padding):
    feed = {}
    for spec in session.get_inputs():
        column = table[spec.name]
        if spec.type == "tensor(string)":
            texts = ["" if pd.isna(value) else str(value) for value in column.astype(object)]
            values = np.array([padding[::-1] + text + padding for text in texts], object)
        elif column.dtype.kind in "Mm":
            epoch = (
                pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
            )
            values = (column - epoch).dt.total_seconds().to_numpy()
        else:
            values = column.to_numpy(float, na_value=np.nan)
        feed[spec.name] = values[:, None]
    return feed


@pytest.mark.parametrize("seed", SEEDS)
def test_onnx_predicts_the_same_for_any_batch_size_and_padding(seed):
    onnxruntime = pytest.importorskip("onnxruntime")
    table, model, expected = fit_generated_table(seed)
    session = onnxruntime.InferenceSession(sm.to_onnx(model).SerializeToString())
    table = table.astype({"dose": "Float32"})
    for padding in ("", "  ", "\r\n", " \t\xa0 ", "\u3000"):
        for rows in (slice(None), slice(0), slice(1), slice(7, 8)):
            (actual,) = session.run(None, make_onnx_feed(session, table[rows], padding))
            assert_allclose(actual, expected[rows], atol=1e-9)
