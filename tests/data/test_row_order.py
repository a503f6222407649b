"""Group labels and the time column, as `read_dataset` reads them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from sparsemlp import L1Regressor
from sparsemlp._data.dataset import read_dataset

ROW_COUNT = 12
LABELS = np.arange(ROW_COUNT) // 3


def read(X, groups=None, **options):
    model = L1Regressor()
    read_options = model._make_read_options(vars(model))._replace(**options)
    return read_dataset(X, np.arange(ROW_COUNT, dtype=float), None, None, read_options, groups)


def make_frame():
    days = pd.to_timedelta(np.arange(ROW_COUNT), "D")
    return pd.DataFrame(
        {
            "zone": list("ab") * (ROW_COUNT // 2),
            "born": pd.Timestamp("1980-01-01") + days,
            "sold": pd.Timestamp("2020-01-01") + days,
            "returned": [pd.Timestamp("2021-01-01"), pd.Timestamp("2021-01-02")] + [pd.NaT] * 10,
            "year": np.arange(ROW_COUNT),
        }
    )


@pytest.mark.parametrize(
    "groups",
    [
        LABELS,
        LABELS - 2.0,
        LABELS.astype(str),
        pd.Series(LABELS, dtype="category"),
        [("site", label) for label in LABELS.tolist()],
        LABELS.astype("datetime64[D]"),
    ],
)
def test_group_hashes_are_equal_only_within_a_group(groups):
    hashes = read(make_frame(), groups).rows.groups
    assert hashes.dtype == np.uint64
    np.testing.assert_array_equal(hashes[:, None] == hashes, LABELS[:, None] == LABELS)


def test_group_hashes_do_not_depend_on_shards_or_dtype():
    X = np.arange(2.0 * ROW_COUNT).reshape(-1, 2)
    data = read(da.from_array(X, (5, 2)), da.from_array(LABELS.astype(float), 7))
    hashes = np.concatenate(list(data.shards.collect(lambda rows: rows.groups)))
    np.testing.assert_array_equal(hashes, read(X, LABELS).rows.groups)


@pytest.mark.parametrize(
    ("groups", "message"),
    [(LABELS[1:], "11 rows"), ([None, *LABELS[1:]], "missing"), (np.ones((12, 2)), "shape")],
)
def test_invalid_groups_raise_value_error(groups, message):
    with pytest.raises(ValueError, match=f"groups.*{message}"):
        read(make_frame(), groups)


@pytest.mark.parametrize(
    ("time_column", "expected"), [("auto", 1), ("born", 0), (4, 3), (None, None)]
)
def test_time_index_refers_to_the_numeric_block(time_column, expected):
    data = read(make_frame(), time_column=time_column)
    assert data.time_index == data.encode().encoder.time_index == expected


@pytest.mark.parametrize("time_column", ["zone", "absent", 9, ["sold"], True])
def test_invalid_time_column_raises_value_error(time_column):
    with pytest.raises(ValueError, match="time_column"):
        read(make_frame(), time_column=time_column)
