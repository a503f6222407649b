"""Free text and list-valued columns."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import sparsemlp as sm
from sparsemlp._data.dataset import read_dataset
from sparsemlp._data.feature_matrix import FeatureMatrix
from tests.helpers.estimators import MODELS, compute_scores, parametrize_models

FILLER_WORDS = [f"word{k}" for k in range(40)]


def make_reviews(row_count, seed):
    """The sign of the text's effect depends on a word pair."""
    rng = np.random.default_rng(seed)
    phrases = rng.integers(3, size=row_count)
    notes = [
        " ".join([*rng.choice(FILLER_WORDS, 3), ("good", "not good", "not bad")[phrase]])
        for phrase in phrases
    ]
    table = pd.DataFrame(
        {"x": rng.normal(size=row_count), "notes": notes, "zone": rng.choice(["a", "b"], row_count)}
    )
    y = np.take([1, -2, 1], phrases) + table.x / 2 + (table.zone == "a") / 2
    table.loc[::50, ["x", "notes"]] = np.nan
    return table, y.to_numpy() + rng.normal(size=row_count) / 10


TABLE, Y = make_reviews(300, 0)


@parametrize_models(MODELS)
def test_every_estimator_reads_text_as_one_column(model, tmp_path):
    table, y = make_reviews(200, 1)
    to_target = (lambda y: y > 0) if is_classifier(model) else (lambda y: y)
    model = clone(model).fit(TABLE, to_target(Y))
    assert model.score(table, to_target(y)) > 0.85
    assert next(iter(model.get_importances())) == "notes"
    assert "not good" in str(model.summary())

    scores, explanation = compute_scores(model, table), model.explain(table)
    assert explanation.values.shape == explanation.display_data.shape == table.shape
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, scores, atol=1e-6)
    assert_allclose(compute_scores(model, table[:2]), scores[:2], atol=1e-9)
    sm.save(model, tmp_path / "model.npz")
    assert_array_equal(compute_scores(sm.load(tmp_path / "model.npz"), table), scores)
    if not is_classifier(model):
        assert np.isfinite(model.predict_interval(table)).all()


def test_model_keeps_only_the_terms_that_it_uses():
    model = sm.L1Regressor(0.02).fit(TABLE, Y)
    assert b"word1" not in pickle.dumps(model)
    inputs = model.encoder_.transform(TABLE)
    assert_allclose(inputs @ model.coef_ + model.intercept_, model.predict(TABLE))


def test_export_of_a_used_text_column_raises_and_names_it():
    with pytest.raises((ValueError, TypeError), match="notes"):
        sm.to_onnx(sm.L1Regressor(0.02).fit(TABLE, Y))


def read_table(table, **parameters):
    model = sm.L1Regressor(**parameters)
    return read_dataset(table, Y[: len(table)], None, None, model._make_read_options(vars(model)))


def test_fold_has_only_the_terms_of_several_training_rows():
    table = pd.DataFrame({"x": np.arange(12.0), "notes": ["red car"] * 4 + ["big van"] * 8})
    table.loc[8:, "notes"] = "old bus"
    fold = read_table(table, text_features=["notes"]).select_rows(np.arange(10)).encode()
    names = [name.removeprefix("notes:") for name in fold.encoder.get_feature_names_out()]
    assert names == ["x", "big", "big van", "car", "red", "red car", "van"]

    dense, terms = FeatureMatrix(fold.rows.X).split_terms(fold.encoder.n_terms)
    assert_array_equal(dense.storage, table[["x"]][:10])
    assert terms.sum(axis=1).tolist() == [3] * 8 + [0] * 2


@pytest.mark.filterwarnings("ignore:.*ignore")
@pytest.mark.parametrize(
    ("table", "parameters", "expected"),
    [
        (TABLE, {}, [1]),
        (TABLE, {"text_features": None}, []),
        (TABLE, {"text_features": ["zone"]}, [2]),
        (TABLE, {"categorical_features": ["notes"]}, []),
        (TABLE.astype({"notes": "category"}), {}, []),
        (TABLE.assign(notes=TABLE.notes.str[-4:]), {}, []),
    ],
)
def test_text_features_selects_the_text_columns(table, parameters, expected):
    assert read_table(table, **parameters).encoder.schema.text_indices == expected


def test_column_named_as_text_and_as_categorical_raises_value_error():
    with pytest.raises(ValueError, match="both name column 'notes'"):
        read_table(TABLE, text_features=["notes"], categorical_features=[1])


def test_dask_partitions_give_the_model_of_the_frame():
    model = sm.L1Regressor(0.01, tol=1e-9)
    expected = model.fit(TABLE, Y).predict(TABLE)
    assert_allclose(model.fit(dd.from_pandas(TABLE, 3), Y).predict(TABLE), expected, atol=1e-5)


TAGS = pd.DataFrame({"tags": [["red wine", "Dry"], ["dry"], [], ["red wine"], None] * 6})


@pytest.mark.parametrize(
    "table",
    [
        TAGS,
        pl.from_pandas(TAGS),
        pa.table(TAGS),
        pa.table(TAGS).to_pandas(),
        pa.table(TAGS).to_pandas(types_mapper=pd.ArrowDtype),
        TAGS.map(set, na_action="ignore"),
        TAGS.to_dict("records"),
    ],
)
def test_lists_are_sets_of_terms(table):
    y = [3, 1, 0, 2, -4] * 6
    model = sm.L1Regressor(1e-6, tol=1e-7).fit(table, y)
    names = ["tags:<missing>", "tags:dry", "tags:red wine"]
    assert model.encoder_.get_feature_names_out().tolist() == names
    assert_allclose(model.coef_, [-4, 1, 2], atol=1e-4)
    from_csv = pd.read_csv(io.StringIO(TAGS.to_csv(index=False)))
    assert_allclose([model.predict(table), model.predict(from_csv)], [y, y], atol=1e-4)
    assert_allclose(model.predict(table[:2]), y[:2], atol=1e-4)


@pytest.mark.parametrize(
    "column", [pl.concat_list("x", "x"), pl.concat_arr("x", "x"), pl.struct("x")]
)
def test_nested_measurements_raise_an_error_that_names_the_column(column):
    table = pl.DataFrame({"x": Y}).with_columns(location=column)
    with pytest.raises(TypeError, match="'location'"):
        sm.L1Regressor().fit(table, Y)
