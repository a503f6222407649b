import numpy as np
from numpy.testing import assert_allclose

from sparsemlp._data.shards import Rows
from sparsemlp._families.regression import Squared
from sparsemlp._model.importances import compute_importances
from sparsemlp._model.intervals import Uncertainty
from sparsemlp._model.layers import Layers
from sparsemlp._model.noise import Noise
from sparsemlp._model.partial_dependence import PartialDependence
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics import Statistics
from sparsemlp._model.summary import summarize_network
from sparsemlp._model.training_sample import TrainingSample
from tests.model.random_members import make_member, make_table


def test_members_with_different_columns_give_effects_and_stds_of_their_sum():
    rng = np.random.default_rng(0)
    table, encoder = make_table(rng, 1000)
    encoded = encoder.impute_and_encode(encoder.schema.read_table(table, "test"))
    members = [make_member(rng, encoder, widths) for widths in ([0, 1], [5, 1], [6, 4, 1])]
    members.append(Layers([rng.normal(size=(encoder.n_inputs, 1))], [np.zeros(1)]))
    predictor = Predictor(encoder, members, np.array([0.4, 0.3, 0.2, 0.1]))
    scores = predictor.compute_scores(encoded)
    rows = Rows(encoded, scores[0] + 0.5 * rng.normal(size=1000), np.ones(1000))
    sample = TrainingSample(predictor, Squared(), rows, 1000, scores)
    statistics = Statistics.from_sample(lambda: sample, encoded.size)
    importances = compute_importances(predictor, rows).total

    uncertainty = Uncertainty(predictor, statistics.values, importances, has_log_link=False)
    assert_allclose(uncertainty.evaluate(Noise.compute_stds, encoded, None).mean(), 0.5, rtol=0.1)

    dependence = PartialDependence(predictor, statistics, np.c_[encoded.numbers, encoded.codes])
    for column in range(4):
        numbers = encoded.numbers.copy()
        numbers[:, column] = 0.7
        modified_scores = predictor.compute_scores(rows.features.with_numbers(numbers).storage)
        effect = dependence.compute_effects(column, np.array([0.7]))
        assert_allclose(effect, modified_scores.mean() - scores.mean(), atol=1e-10)
    directions = summarize_network(predictor, statistics, importances, None)["direction"]
    assert sum(" > " in direction for direction in directions) == 2
