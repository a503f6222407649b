import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import sparsemlp as sm
from tests.export.cases import CASES, TEST_TABLE, get_fitted_case
from tests.helpers.saved_examples import CODES, COLUMNS, FIXTURES, X, Y

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def to_input(column, tensor_type):
    if tensor_type == "tensor(string)":
        return column.astype(object).fillna("").to_numpy(object)[:, None]
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)).dt.total_seconds()
    return column.to_numpy(float)[:, None]


def run_onnx(model, rows, **extra_inputs):
    graph = sm.to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    inputs = {"X": rows}
    if isinstance(rows, pd.DataFrame):
        pairs = zip(session.get_inputs(), rows, strict=False)
        inputs = {node.name: to_input(rows[label], node.type) for node, label in pairs}
    return session.run(None, inputs | extra_inputs)


def assert_same_predictions(model, rows, tolerance=1e-9):
    results = run_onnx(model, rows)
    if not hasattr(model, "classes_"):
        assert results[0].shape == model.predict(rows).shape
        assert_allclose(results[0], model.predict(rows), rtol=tolerance, atol=tolerance)
        return
    assert_array_equal(results[0], model.predict(rows))
    method = getattr(model, "predict_proba", model.decision_function)
    assert_allclose(results[1], method(rows), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_raw_columns_give_the_same_predictions(name):
    assert_same_predictions(get_fitted_case(name), TEST_TABLE)


@pytest.mark.parametrize("estimator_class", [sm.L1Classifier, sm.SparseMLPClassifier])
def test_array_with_missing_values_and_numeric_levels_is_one_input(estimator_class):
    rows = np.c_[X, np.round(X[:, 0]), np.full(len(X), np.nan)]
    rows[::6, 1], rows[::7, 4] = np.nan, np.nan
    model = estimator_class(categorical_features=[4]).fit(rows, CODES)
    rows[1, 4], rows[2, 0], rows[3, 4] = 77, np.nan, 0.0
    assert_same_predictions(model, rows)


def test_probit_is_accurate_in_the_tails():
    model = sm.L1Classifier(loss="probit").fit(X, CODES)
    assert_allclose(run_onnx(model, 4 * X)[1], model.predict_proba(4 * X), rtol=1e-8)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_levels_are_matched_as_the_encoder_matches_them(dtype):
    levels = ["North End", "Zürich", "m²", "ΟΔΟΣ", "tab\t", "a\u00a0b", None]
    table = pd.DataFrame({"city": pd.Series(levels * 9, dtype=dtype)})
    model = sm.L1Regressor(1e-3).fit(table, np.arange(63) % 7)
    others = [
        "  north END ",
        "ZÜRICH",
        unicodedata.normalize("NFD", "Zürich"),
        "οδος",
        "North",
        " ",
    ]
    assert_same_predictions(model, pd.DataFrame({"city": levels + others}))
    assert_same_predictions(model, pd.DataFrame({"city": [None, None]}))
    assert len(np.unique(model.predict(table).round(1))) == 7


def test_columns_may_have_any_name():
    table = pd.DataFrame(np.c_[X, X[:, :1] ** 2], columns=["prediction", "offset", "", "a b", "X"])
    model = sm.L1Regressor().fit(table, Y, offset=X[:, 2])
    (predictions,) = run_onnx(model, table, offset_=X[:, 2:3])
    assert_allclose(predictions, model.predict(table, X[:, 2]))


@pytest.mark.parametrize(
    "path", sorted((FIXTURES / "v1").glob("[LS]*[!d].npz")), ids=lambda p: p.stem
)
def test_version_1_model_gives_the_same_predictions(path):
    model = sm.load(path)
    assert_same_predictions(
        model, pd.DataFrame(X, columns=COLUMNS) if hasattr(model, "feature_names_in_") else X
    )


def test_path_or_unfitted_model_raises():
    with pytest.raises(TypeError, match=r"best\(\)"):
        sm.to_onnx(sm.l1_path(X, Y, alphas=2))
    with pytest.raises(NotFittedError):
        sm.to_onnx(sm.L1Regressor())
