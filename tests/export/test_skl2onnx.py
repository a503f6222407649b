import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparsemlp import SparseMLPClassifier, SparseMLPRegressor
from tests.helpers.saved_examples import COUNTS, WORDS, X, Y

# skl2onnx fails to import with a scikit-learn that is newer than itself.
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
onnxruntime = pytest.importorskip("onnxruntime")

ROWS = X.astype(np.float32)


def run_skl2onnx(converted, **options):
    graph = skl2onnx.to_onnx(converted, ROWS[:1], options=options or None)
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, {"X": ROWS})


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({}, Y),
        ({"activation": "logistic", "loss": "huber"}, Y),
        ({"activation": "relu", "max_units": (4, 3)}, np.c_[Y, X[:, 2]]),
        ({"alpha": 100.0}, Y),
    ],
)
def test_converted_regressor_predicts_the_same(params, y):
    model = SparseMLPRegressor(
        **{"max_units": 4, "activation": "tanh", "curves": False, "random_state": 0, **params}
    ).fit(X, y)
    (predictions,) = run_skl2onnx(model.to_sklearn())
    assert_allclose(predictions.reshape(y.shape), model.predict(ROWS), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("y", [(Y > 0).astype(int), WORDS], ids=["two", "three"])
def test_converted_classifier_predicts_the_same(y):
    model = SparseMLPClassifier(max_units=4, activation="tanh", curves=False, random_state=0).fit(
        X, y
    )
    labels, probabilities = run_skl2onnx(model.to_sklearn(), zipmap=False)
    assert_array_equal(labels.ravel(), model.predict(ROWS))
    assert_allclose(probabilities, model.predict_proba(ROWS), atol=1e-5)


def test_poisson_network_converts_as_the_log_of_its_mean():
    model = SparseMLPRegressor(
        loss="poisson", max_units=4, activation="tanh", curves=False, random_state=0
    ).fit(X, COUNTS)
    converted = model.to_sklearn()
    converted.out_activation_ = "identity"
    assert_allclose(np.exp(run_skl2onnx(converted)[0].ravel()), model.predict(ROWS), rtol=1e-4)
