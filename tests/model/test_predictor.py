from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sparsemlp._data.feature_matrix import FeatureMatrix
from sparsemlp._model.explanations import compute_contributions
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor
from tests.model.random_members import (
    FUNCTIONS,
    compute_reference_outputs,
    make_member,
    make_table,
)

TABLE, ENCODER = make_table(np.random.default_rng(0), 5000)
ENCODED = FeatureMatrix(ENCODER.impute_and_encode(ENCODER.schema.read_table(TABLE, "test")))


def make_ensemble(seed, output_count):
    rng = np.random.default_rng(seed)
    hidden_widths = [(), (0,), (3, 0), *([rng.integers(1, 40)] for _ in range(4)), (21, 7)]
    members = [
        make_member(
            rng,
            ENCODER,
            [*widths, output_count],
            activation=rng.choice(list(FUNCTIONS)),
            max_inputs=rng.choice([1, 8]),
            knot_seed=rng.integers(2),
        )
        for widths in hidden_widths
    ]
    coefs = rng.normal(size=(ENCODER.n_inputs, output_count))
    members.append(Layers([coefs], [rng.normal(size=output_count)]))
    shape = (len(members), output_count) if seed % 2 else len(members)
    return Predictor(ENCODER, members, rng.random(shape))


def compute_reference_scores(predictor, features):
    weighted = zip(predictor.members, predictor.member_weights, strict=True)
    return sum(np.c_[np.ravel(w)] * compute_reference_outputs(m, features) for m, w in weighted)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("row_count", [1, 7, 129, 5000])
@pytest.mark.parametrize(("seed", "output_count"), [(0, 1), (1, 3), (2, 5)])
def test_scores_equal_weighted_sum_of_reference_outputs(row_count, seed, output_count):
    predictor, features = make_ensemble(seed, output_count), ENCODED.select_rows(np.r_[:row_count])
    expected = compute_reference_scores(predictor, features)
    assert_allclose(predictor.compute_scores(features.storage), expected, atol=1e-11)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("widths", [[64, 32, 1], [270, 67, 13, 30], [5, 0, 1], [2]])
@pytest.mark.parametrize("has_direct_path", [False, True])
def test_members_of_any_shape_give_reference_scores(widths, has_direct_path):
    member = make_member(np.random.default_rng(0), ENCODER, widths)
    if member.direct is not None:
        member = replace(member, direct=member.direct * has_direct_path)
    actual = Predictor(ENCODER, [member]).compute_scores(ENCODED.storage)
    assert_allclose(actual, compute_reference_outputs(member, ENCODED), atol=1e-11)


@pytest.mark.parametrize("max_inputs", [1, 8])
@pytest.mark.parametrize("interpolated_row", [0, 300, 4095, 4096, 4999])
def test_one_row_between_knots_is_interpolated_among_rows_at_knots(max_inputs, interpolated_row):
    rng = np.random.default_rng(0)
    member = make_member(rng, ENCODER, [9, 1], max_inputs=max_inputs)
    numbers = ENCODED.numbers.copy()
    for source, knots, _ in member.curves.iter_terms():
        if source < ENCODED.n_numeric:
            numbers[:, source] = rng.choice(knots[:-1], len(numbers))
            numbers[interpolated_row, source] = knots[:2].mean()
    features = ENCODED.with_numbers(numbers)
    actual = Predictor(ENCODER, [member]).compute_scores(features.storage)
    assert_allclose(actual, compute_reference_outputs(member, features), atol=1e-11)


def to_unaligned(array):
    buffer = np.zeros(array.nbytes + 1, np.uint8)
    unaligned = buffer[1:].view(array.dtype).reshape(array.shape)
    unaligned[:] = array
    return unaligned


@pytest.mark.parametrize(
    "convert",
    [np.float32, np.ascontiguousarray, sparse.csr_array, to_unaligned, lambda X: X[::-1]],
    ids=["float32", "row-major", "sparse", "unaligned", "reversed"],
)
def test_scores_do_not_depend_on_storage(convert):
    predictor, features = make_ensemble(3, 2), ENCODED.with_numbers(convert(ENCODED.numbers))
    expected = compute_reference_scores(predictor, features)
    assert_allclose(predictor.compute_scores(features.storage), expected, atol=1e-11)


@pytest.mark.parametrize("convert", [np.float32, np.asfortranarray, to_unaligned])
def test_weights_of_any_layout_give_reference_scores(convert):
    member = make_member(np.random.default_rng(0), ENCODER, [9, 4, 2])
    member = replace(member, coefs=list(map(convert, member.coefs)), direct=convert(member.direct))
    actual = Predictor(ENCODER, [member]).compute_scores(ENCODED.storage)
    assert_allclose(actual, compute_reference_outputs(member, ENCODED), atol=1e-11)


def test_weights_of_wrong_shape_raise_value_error():
    member = make_member(np.random.default_rng(0), ENCODER, [9, 2])
    member = replace(member, coefs=[member.coefs[0][1:], member.coefs[1]])
    with pytest.raises(ValueError, match="coefs_ has shapes"):
        Predictor(ENCODER, [member]).compute_scores(ENCODED.storage)


def test_ensemble_contributions_add_up_to_scores():
    predictor, encoded = make_ensemble(1, 3), ENCODED.storage[:300]
    means = [member.compute_used_inputs(encoded).mean(axis=0) for member in predictor.members]
    contributions, base_scores = compute_contributions(predictor, encoded, means)
    actual = contributions.sum(axis=2) + base_scores[:, None]
    assert_allclose(actual, predictor.compute_scores(encoded), atol=1e-6)
