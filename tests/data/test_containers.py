"""Less common containers are read as their plain forms are."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from sparsemlp import L1Regressor

RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RNG.integers(-2, 3, (60, 2)).astype(float), columns=["a", "b"])
Y = NUMBERS.a.to_numpy() - NUMBERS.b.to_numpy() + RNG.normal(size=60)
INCOMPLETE = NUMBERS.mask(RNG.random((60, 2)) < 0.3)
STRINGS = np.array(["north", "south", np.nan], object)[RNG.integers(3, size=(60, 1))]


def assert_same_predictions(X, plain):
    model = L1Regressor(1e-3, tol=1e-10)
    expected = model.fit(plain, Y).predict(plain)
    assert_allclose(np.asarray(model.fit(X, Y).predict(X)), expected, atol=1e-6)


CONTAINERS = {
    "xarray": lambda: (xr.DataArray(INCOMPLETE), INCOMPLETE),
    "chunked xarray": lambda: (xr.DataArray(INCOMPLETE).chunk(20), INCOMPLETE),
    "xarray dataset": lambda: (INCOMPLETE.to_xarray(), INCOMPLETE),
    "structured array": lambda: (INCOMPLETE.to_records(index=False), INCOMPLETE),
    "record batch": lambda: (pa.record_batch(INCOMPLETE), INCOMPLETE),
    "sparse, fill NaN": lambda: (INCOMPLETE.astype("Sparse[float]"), INCOMPLETE),
    "sparse, fill 1": lambda: (INCOMPLETE.astype(pd.SparseDtype(float, 1.0)), INCOMPLETE),
    "sparse, fill 0": lambda: (INCOMPLETE.astype(pd.SparseDtype(float, 0.0)), INCOMPLETE),
    "sparse and text": lambda: (
        INCOMPLETE.astype("Sparse[float]").assign(c=STRINGS[:, 0]),
        INCOMPLETE.assign(c=STRINGS[:, 0]),
    ),
    "StringDType": lambda: (STRINGS.astype(np.dtypes.StringDType(na_object=np.nan)), STRINGS),
    "unicode array": lambda: (NUMBERS.to_numpy().astype(str), NUMBERS),
    "bytes array": lambda: (NUMBERS.to_numpy().astype(bytes), NUMBERS),
    "integers as text": lambda: (NUMBERS.astype(int).astype(str), NUMBERS),
    "masked strings": lambda: (np.ma.masked_equal(STRINGS.astype(str), "nan"), STRINGS),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_container_gives_the_model_of_its_plain_form(container):
    assert_same_predictions(*CONTAINERS[container]())


@pytest.mark.parametrize(
    "values",
    [
        np.tile(["p", "q"], 20),
        pd.date_range("2020-01-01", periods=40),
        pd.date_range("2020-01-01", periods=40, tz="Asia/Tokyo"),
        pd.date_range("2020-01-01", periods=40).strftime("%d/%m/%Y"),
    ],
)
def test_dask_partition_in_which_a_column_is_all_nan(values):
    partitions = [NUMBERS[:40].assign(c=values), NUMBERS[40:].assign(c=np.nan)]
    X = dd.from_map(partitions.__getitem__, [0, 1], meta=partitions[0][:0], enforce_metadata=False)
    assert_same_predictions(X, pd.concat([partitions[0], NUMBERS[40:]]))


def test_columns_of_different_lengths_raise_value_error():
    with pytest.raises(ValueError, match="differ in length"):
        L1Regressor().fit({"a": [1, 2], "b": [1]}, [0, 1])


def test_record_without_a_column_raises_value_error():
    with pytest.raises(ValueError, match="now missing:\n- b"):
        L1Regressor().fit(NUMBERS, Y).predict({"a": 1})
