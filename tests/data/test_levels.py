"""Matching values to levels, reporting what is not matched, and ordered levels."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import sparsemlp as sm

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fit_levels(levels, repeats=20):
    """Return a model that predicts each level's index."""
    table = pd.DataFrame({"c": pd.Series(levels * repeats, dtype=object)})
    model = sm.L1Regressor(1e-6, categorical_features=["c"])
    return model.fit(table, list(range(len(levels))) * repeats)


@pytest.mark.parametrize(
    ("levels", "values"),
    [
        ([3, 40, -5], ["3.0", "040", "-5.00"]),
        (["3.0", "40.0", "0.5"], [3, np.int8(40), "5e-1"]),
        ([False, True], [0, 1.0]),
        ([False, True], ["FALSE", "1"]),
        (["0", "1"], [False, np.True_]),
        (["02134", "00501"], [2134, 501.0]),
        (["01", "1", "1.10", "1.1"], ["01", "1", "1.10", "1.1"]),
        (["a", None], ["A", "N/A"]),
        (["a", "NA"], [b"a", np.nan]),
        (["NA", None, "None"], ["NA", "", "None"]),
        ([0.1, 0.123456789], [np.float32(0.1), float(np.float32(0.123456789))]),
        ([2**60 + 1, 2**61 + 1], [float(2**60), str(2**61 + 1)]),
        (["2021-03-04", "2022-01-01"], [pd.Timestamp("2021-03-04"), "2022-01-01T00:00:00"]),
    ],
)
def test_values_match_levels_across_types(levels, values):
    predictions = fit_levels(levels).predict([{"c": value} for value in values])
    assert_allclose(predictions, np.arange(len(levels)), atol=1e-4)


@pytest.mark.parametrize(
    ("levels", "value"), [(["01", "1"], 1), (["1.1", "1.10"], 1.1), ([2**60, 2**60 + 1], 2.0**60)]
)
def test_number_that_matches_two_levels_raises_value_error(levels, value):
    with pytest.raises(ValueError, match=r"Column 'c' of X holds the value .* several levels"):
        fit_levels(levels).predict({"c": value})


def test_numbers_and_their_text_in_one_training_column_are_one_level():
    table = pd.DataFrame({"c": [38, "038", "7", "7.0", "V57", "V57"] * 5})
    model = sm.L1Regressor(1e-6, categorical_features=["c"]).fit(table, [0, 0, 1, 1, 2, 2] * 5)
    assert model.encoder_.get_feature_names_out().tolist() == ["c=038", "c=7", "c=V57"]


def test_predict_warns_only_if_unseen_levels_are_improbably_frequent():
    model = fit_levels(["a", "b"])
    model.predict({"c": ["new"] + ["a"] * 9})
    with pytest.warns(UserWarning, match="Column 'c' of X has unseen levels in 20 of 50 rows"):
        model.predict({"c": ["new"] * 20 + ["a"] * 30})

    # Half of these training rows have a value that occurs once.
    table = {"c": ["a", "b"] * 20 + [f"v{k}" for k in range(40)]}
    sm.L1Regressor(1e-4).fit(table, np.arange(80) % 2).predict({"c": ["new", "a"] * 50})


@pytest.mark.parametrize(
    "values", [[f"id{k}" for k in range(40)], ["same"] * 40, [np.nan] * 40, [None] * 40]
)
def test_fit_names_an_ignored_column_and_raises_if_it_is_the_only_one(values):
    x = np.arange(40.0)
    with pytest.warns(UserWarning, match="fit ignores column 'c'"):
        sm.L1Regressor().fit(pd.DataFrame({"x": x, "c": values}), x)
    with pytest.raises(ValueError, match=r"no usable column.*'c'"):
        sm.L1Regressor().fit(pd.DataFrame({"c": values}), x)


def test_fit_names_a_column_in_which_few_rows_have_a_level():
    with pytest.warns(UserWarning, match="'c' of X is ignored in 38 of 40 rows"):
        sm.L1Regressor().fit({"c": [f"id{k % 39}" for k in range(40)]}, np.arange(40.0))


@pytest.mark.parametrize("separator", ";\t|,")
def test_file_read_with_the_wrong_separator_raises_value_error(separator):
    table = {f"zone{separator}area": [f"North End{separator}{k // 3}" for k in range(30)]}
    with pytest.raises(ValueError, match="Read the file with sep="):
        sm.L1Regressor().fit(table, np.arange(30.0))


def test_classifier_raises_if_nearly_every_row_has_its_own_label():
    with pytest.raises(ValueError, match="y has 95 classes in 100 rows"):
        sm.L1Classifier().fit(np.ones((100, 1)), [f"id{k % 95}" for k in range(100)])


GRADES = ["poor", "fair", "good", "excellent"]
ORDERED_COLUMNS = {
    "pandas": lambda names: pd.DataFrame({"c": pd.Categorical(names, GRADES, ordered=True)}),
    "polars": lambda names: pl.DataFrame({"c": pl.Series(names, dtype=pl.Enum(GRADES))}),
    "arrow": lambda names: pa.table(ORDERED_COLUMNS["pandas"](names)),
}


@pytest.mark.parametrize("container", ORDERED_COLUMNS)
def test_ordered_categorical_keeps_its_order(container):
    model = sm.L1Regressor(1e-4).fit(ORDERED_COLUMNS[container](GRADES * 5), [0, 1, 2, 3] * 5)
    column = model.encoder_.schema.get_column(0)
    assert [column.levels[index] for index in column.level_order] == GRADES


@pytest.mark.parametrize("model", [sm.L1Regressor(1e-3), sm.SparseMLPRegressor(random_state=0)])
def test_ordered_and_yes_no_columns_take_monotonic_constraints(model):
    rng = np.random.default_rng(0)
    ranks, is_yes = rng.integers(4, size=200), rng.random(200) < 0.5
    table = ORDERED_COLUMNS["pandas"](np.take(GRADES, ranks)).assign(
        d=np.where(is_yes, "Yes", "No")
    )
    y = np.take([0, 2, 1, 4], ranks) - is_yes + rng.normal(size=200) / 10
    model.set_params(monotonic_cst={"c": 1, "d": 1}).fit(table, y)

    query = pd.DataFrame({"c": GRADES * 2, "d": ["no"] * 4 + ["yes"] * 4})
    predictions = model.predict(query).reshape(2, 4)
    assert np.diff(predictions, axis=0).min() > -1e-9 < np.diff(predictions, axis=1).min()
    assert predictions[0, -1] > predictions[0, 0] + 2

    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(sm.to_onnx(model).SerializeToString())
    (exported,) = session.run(None, {name: query[[name]].to_numpy(object) for name in query})
    assert_allclose(exported, predictions.ravel(), atol=1e-6)


def test_unpenalized_fit_gives_an_unseen_level_the_average_effect():
    table, y = {"c": ["a"] * 16 + ["b"] * 2 + ["c"] * 2}, [0] * 16 + [1] * 2 + [5] * 2
    assert sm.L1Regressor(0).fit(table, y).predict({"c": "new"}) == pytest.approx(2)


SIGNS = np.tile([-1.0, 1.0], 60)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (sm.L1Regressor(), SIGNS),
        (sm.L1Classifier(), SIGNS),
        (sm.L1RegressorCV(3, cv=2), SIGNS),
        (sm.SparseMLPRegressor(random_state=0), np.ones(120)),
    ],
)
def test_saved_model_holds_no_value_of_an_unused_column(model, y, tmp_path):
    # Each address and note occurs with both signs, so that it explains nothing.
    table = pd.DataFrame({"x": SIGNS, "email": [f"user{k // 2}@example.com" for k in range(120)]})
    table["note"] = [f"secret {k // 4} of {k // 2}" for k in range(120)]
    model = clone(model).set_params(text_features=["note"]).fit(table, y)
    assert not model.get_support()[1:].any()

    sm.save(model, path := tmp_path / "model.npz")
    for content in (path.read_bytes(), pickle.dumps(model), sm.to_onnx(model).SerializeToString()):
        assert b"example.com" not in content and b"secret" not in content
    assert_array_equal(sm.load(path).predict(table.assign(email=None)), model.predict(table))
