"""Files that released versions wrote. They must load in every release: never rewrite them."""

import dataclasses
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sparsemlp import load, save
from sparsemlp._serialization.records import SCHEMAS_BY_NAME
from tests.helpers.saved_examples import (
    EXAMPLES,
    FIXTURES,
    compute_predictions,
    decode_fixture_inputs,
    get_fitted_example,
    write_fixture,
)

FIXTURE_PATHS = [path for path in sorted(FIXTURES.glob("v*/*.npz")) if ".expected" not in path.name]
# The value that describes a fit made before the parameter existed, where the default does not.
IMPLIED_PARAMETERS = {"curves": False, "time_column": None, "text_features": None}

for_each_fixture = pytest.mark.parametrize(
    "path", FIXTURE_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def assert_expected_predictions(model, path):
    with np.load(path.with_suffix(".expected.npz")) as expected:
        actual = compute_predictions(model, decode_fixture_inputs(expected["inputs"]))
        for method in set(expected.files) - {"inputs"}:
            if expected[method].dtype.kind == "f":
                assert_allclose(actual[method], expected[method], rtol=1e-9, atol=1e-12)
            else:
                assert_array_equal(actual[method], expected[method])


@for_each_fixture
def test_fixture_predicts_as_when_saved_also_after_saving_again(path, tmp_path):
    model = load(path)
    assert_expected_predictions(model, path)
    save(model, tmp_path / "model.npz")
    assert_expected_predictions(load(tmp_path / "model.npz"), path)


@for_each_fixture
def test_fixture_has_every_attribute_and_the_parameters_of_its_fit(path):
    model = load(path)
    template, X, y = EXAMPLES[path.stem]
    with zipfile.ZipFile(path) as archive:
        stored = json.loads(archive.read("model.json"))["parameters"]

    # Defaults may change, and a model keeps the values that it was fitted with.
    scalars = {name: v for name, v in stored.items() if not isinstance(v, dict | list)}
    new_names = template.get_params().keys() - stored.keys()
    implied = {name: v for name, v in IMPLIED_PARAMETERS.items() if name in new_names}
    template = clone(template).set_params(**scalars, **implied)

    assert repr(model) == repr(template)
    assert vars(model).keys() >= vars(get_fitted_example(path.stem)).keys()
    assert_array_equal(clone(model).fit(X, y).predict(X), template.fit(X, y).predict(X))


@pytest.mark.parametrize("name", EXAMPLES)
def test_new_fixture_predicts_as_when_saved(name, tmp_path):
    write_fixture(name, path := tmp_path / "model.npz")
    assert_expected_predictions(load(path), path)


@pytest.mark.filterwarnings("ignore:X has missing values")
def test_version_1_model_names_the_statistics_that_it_lacks():
    model = load(FIXTURES / "v1" / "L1Classifier.npz")
    with pytest.raises(ValueError, match=r"NaN.*Fit it again"):
        model.predict(np.full((1, 4), np.nan))
    with pytest.raises(AttributeError, match=r"importances.*Fit it again"):
        model.get_importances()


@pytest.mark.parametrize("name", SCHEMAS_BY_NAME)
def test_schema_stores_every_field_of_its_class(name):
    schema = SCHEMAS_BY_NAME[name]
    field_names = {field.name for field in dataclasses.fields(schema.record_class) if field.init}
    assert set(schema.field_names.values()) == field_names
