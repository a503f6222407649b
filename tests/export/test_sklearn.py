import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparsemlp._export.sklearn import convert_to_sklearn
from tests.export.cases import TEST_TABLE, TRAINING_TABLE, TWO_TARGETS
from tests.helpers.random_predictors import RandomEnsemble

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu", "squareplus"])
@pytest.mark.parametrize("hidden_widths", [(), (0,), (4,), (4, 3)], ids=str)
def test_pipeline_predicts_the_same_after_pickling(activation, hidden_widths):
    model = RandomEnsemble().fit(TRAINING_TABLE, TWO_TARGETS)
    model.member_shapes = ((activation, hidden_widths),)
    pipeline = pickle.loads(pickle.dumps(convert_to_sklearn(model)))
    expected = model.predict(TEST_TABLE)
    assert np.ptp(expected) > 1
    assert_allclose(pipeline.predict(TEST_TABLE), expected, atol=1e-8)
