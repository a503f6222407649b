import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._data.shards import Rows
from sparsemlp._model import explanations
from sparsemlp._model.importances import compute_importances
from sparsemlp._model.predictor import Predictor
from tests.model.random_members import make_member, make_table


def compute_reference_importances(predictor, rows):
    weights = rows.weights / rows.weights.sum()
    means = [weights @ member.compute_used_inputs(rows.X) for member in predictor.members]
    contributions = explanations.compute_contributions(predictor, rows.X, means)[0]
    stds = np.sqrt(sum(np.cov(own.T, aweights=weights).diagonal() for own in contributions))
    return stds / stds.sum()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("output_scale", [1e-200, 1, 1e200])
def test_importances_in_blocks_equal_stds_of_contributions(convert, output_scale, monkeypatch):
    rng = np.random.default_rng(0)
    table, encoder = make_table(rng, 100)
    features = FeatureMatrix(encoder.impute_and_encode(encoder.schema.read_table(table, "test")))
    rows = Rows(features.storage, np.zeros(100), rng.uniform(0.5, 2, 100))
    members = [make_member(rng, encoder, widths) for widths in ([0, 2], [5, 2], [6, 4, 2])]
    member_weights = np.array([0.5, 0.3, 0.2])
    expected = compute_reference_importances(Predictor(encoder, members, member_weights), rows)
    by_member = [compute_reference_importances(Predictor(encoder, [m]), rows) for m in members]

    monkeypatch.setattr(explanations, "BLOCK_ENTRIES", 1)
    rows = rows._replace(X=features.with_numbers(convert(features.numbers)).storage)
    actual = compute_importances(Predictor(encoder, members, output_scale * member_weights), rows)
    assert_allclose(actual.total, expected, atol=1e-8)
    assert_allclose(actual.by_member, by_member, atol=1e-8)
