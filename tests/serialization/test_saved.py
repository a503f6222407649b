import io
import json
import os
import pickle
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline

import sparsemlp
from sparsemlp import L1Classifier, L1RegressorCV, SparseMLPRegressor, load, mlp_path, save
from sparsemlp._serialization import archive
from sparsemlp._serialization.values import SPLITTERS, decode_value, encode_value
from tests.helpers.saved_examples import (
    CODES,
    EXAMPLES,
    FRAME,
    X,
    Y,
    compute_predictions,
    get_fitted_example,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def assert_identical(a, b):
    a, b = (v.item() if isinstance(v, np.generic) else v for v in (a, b))
    assert type(a) is type(b)
    if isinstance(a, np.ndarray):
        assert_array_equal(a, b, strict=True)
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_identical(a[key], b[key])
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_identical(*pair)
    elif hasattr(a, "__dict__"):
        assert_identical(vars(a), vars(b))
    else:
        assert repr(a) == repr(b)


def reload_from_file(model, path):
    save(model, path)
    return load(path)


def reload_with_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path)


def reload_with_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def rewrite_archive(path, change, compression=zipfile.ZIP_STORED):
    """Apply `change(document, members)` to a saved file."""
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    document = json.loads(members.pop("model.json"))
    change(document, members)
    with zipfile.ZipFile(path, "w", compression) as target:
        for name, content in {"model.json": json.dumps(document), **members}.items():
            target.writestr(name, content)


def to_npy_bytes(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def test_every_public_estimator_has_an_example():
    public = [getattr(sparsemlp, name) for name in sparsemlp.__all__]
    classes = {cls for cls in public if isinstance(cls, type) and issubclass(cls, BaseEstimator)}
    assert classes == {type(model) for model, *_ in EXAMPLES.values()}


@pytest.mark.parametrize("reload", [reload_from_file, reload_with_joblib, reload_with_pickle])
@pytest.mark.parametrize("name", EXAMPLES)
def test_reloaded_model_is_identical(name, reload, path):
    model, inputs = get_fitted_example(name), EXAMPLES[name][1]
    loaded = reload(model, path)
    assert_identical(loaded, model)
    assert_identical(compute_predictions(loaded, inputs), compute_predictions(model, inputs))


@pytest.mark.parametrize("along", ["units", "inputs"])
def test_reloaded_path_models_are_identical(along, path):
    for model in mlp_path(FRAME, Y, alphas=3, along=along, max_units=3, random_state=0):
        assert_identical(reload_from_file(model, path), model)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-(2**62), 0, 2**62 + 1]),
        np.array([1, 2, 3], np.uint8),
        np.array([1, 2, 3], np.float32),
        np.array(["1", "nan", "日本"]),
        np.array(["1", "null", "日本\0"], object),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]"),
    ],
    ids=lambda labels: labels.dtype.str,
)
def test_labels_keep_their_type(labels, path):
    model = L1Classifier().fit(X, labels[CODES])
    assert_identical(reload_from_file(model, path).predict(X), model.predict(X))


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
keys = st.integers() | st.text(max_size=5) | st.tuples(st.booleans(), st.integers())


def make_containers(items):
    return st.lists(items) | st.tuples(items, items) | st.dictionaries(keys, items)


@given(st.recursive(scalars, make_containers, max_leaves=10))
def test_nested_values_survive_strict_json(value):
    text = json.dumps(encode_value(value, {}), allow_nan=False)
    assert_identical(decode_value(json.loads(text), {}), value)


@pytest.mark.parametrize("name", SPLITTERS)
def test_reloaded_splitter_is_identical(name, path):
    splitter = SPLITTERS[name](CODES) if name == "PredefinedSplit" else SPLITTERS[name]()
    model = get_fitted_example("L1RegressorCV").set_params(cv=splitter)
    assert_identical(reload_from_file(model, path).cv, splitter)


def test_reloaded_model_refits_to_the_same_coefficients(path):
    model = L1RegressorCV(
        pd.Series([0.1, 0.01]),
        cv=[(np.arange(60), range(60, 90))],
        groups=[{0, 1}, FRAME.columns[2:]],
        penalty_weights=[np.float32(0.1), 1, 1, 1],
        max_iter=np.int64(50),
    ).fit(FRAME, Y)
    assert_array_equal(clone(reload_from_file(model, path)).fit(FRAME, Y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (L1RegressorCV(3, scoring=lambda model, X, y: model.score(X, y)), "scoring"),
        (L1RegressorCV(3, cv=RepeatedKFold(n_repeats=2)), "cv"),
        (SparseMLPRegressor(max_units=2, random_state=np.random.RandomState(0)), "random_state"),
        (SparseMLPRegressor(max_units=2, random_state=np.random.default_rng(0)), "random_state"),
    ],
)
def test_unsaved_parameter_must_be_set_again_to_refit(model, name, path):
    with pytest.warns(UserWarning, match=f"{name} is not saved"):
        loaded = reload_from_file(model.fit(X, Y), path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_identical(reload_from_file(loaded, path), loaded)
    with pytest.raises(ValueError, match="not saved with the model"):
        loaded.fit(X, Y)
    assert loaded.set_params(**{name: getattr(model, name)}).fit(X, Y).score(X, Y) > 0.5


def test_parameter_newer_than_the_file_takes_its_default(path):
    save(get_fitted_example("L1Classifier").set_params(tol=0.5), path)
    rewrite_archive(path, lambda document, _: document["parameters"].pop("tol"))
    assert load(path).tol == L1Classifier().tol


def test_file_is_reproducible_and_readable_by_numpy(path, tmp_path):
    save(model := get_fitted_example("L1Classifier"), path)
    save(load(path), str(tmp_path / "again"))
    assert (tmp_path / "again").read_bytes() == path.read_bytes()
    with np.load(path) as content:
        name = json.loads(content["model.json"])["attributes"]["coef_"]["array"]
        assert_array_equal(content[name], model.coef_)


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_failed_save_leaves_the_old_file_unchanged(failure, path, monkeypatch):
    save(get_fitted_example("L1Regressor"), path)
    before = path.read_bytes()

    def raise_failure(member, *args, **kwargs):
        member.write(b"part of an array")
        raise failure

    monkeypatch.setattr(np.lib.format, "write_array", raise_failure)
    with pytest.raises(type(failure)):
        save(get_fitted_example("L1Classifier"), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_over_a_file_keeps_its_permissions_and_links(path, tmp_path):
    path.touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    save(get_fitted_example("L1Regressor"), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_identical(load(path), get_fitted_example("L1Regressor"))


def test_save_raises_for_a_model_that_would_not_load(path, monkeypatch):
    model = get_fitted_example("L1Classifier")
    with pytest.raises(NotFittedError):
        save(clone(model), path)
    with pytest.raises(TypeError, match="got Pipeline"):
        save(make_pipeline(model), path)
    with pytest.raises(FileNotFoundError, match="is not a directory"):
        save(model, path / "model.npz")
    with pytest.raises(OSError, match="not a regular file"):
        save(model, path.parent)
    model.classes_ = model.classes_[:2]
    with pytest.raises(ValueError, match="coef_ has shape"):
        save(model, path)
    monkeypatch.setattr(archive, "MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        save(get_fitted_example("L1Classifier"), path)
    assert not list(path.parent.iterdir())


def test_truncated_or_corrupt_file_raises_or_loads_identically(path):
    save(model := get_fitted_example("L1Classifier"), path)
    content = path.read_bytes()
    for size in range(0, len(content), 7):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            load(path)
    for position in range(0, len(content), 3):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            loaded = load(path)
        except ValueError as error:
            assert str(error).startswith(f"Cannot load {path}: ")
        else:
            assert_identical(loaded, model)


def test_load_never_unpickles(path, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    path.write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ValueError, match="not a saved model"):
        load(path)
    save(get_fitted_example("L1Classifier"), path)
    rewrite_archive(
        path, lambda _, members: members.update({"0.npy": to_npy_bytes(np.array([Marker()]))})
    )
    with pytest.raises(ValueError, match="not plain data"):
        load(path)
    assert not (tmp_path / "opened").exists()


OVERSIZED_HEADER = to_npy_bytes(np.zeros(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, m: d.update(version=99, estimator="Later"), "version 99.*Upgrade"),
        (lambda d, m: d.update(version="1"), "not a positive integer"),
        (lambda d, m: d.update(format="other"), "does not describe"),
        (lambda d, m: d.update(estimator="Path"), "no estimator 'Path'"),
        (lambda d, m: d.pop("attributes"), "lacks"),
        (lambda d, m: d["parameters"].update(later=1), "no parameter 'later'.*Upgrade"),
        (lambda d, m: d["parameters"].pop("loss"), "loss is missing"),
        (lambda d, m: d["parameters"].update(loss="poisson"), "loss must be one of"),
        (lambda d, m: d["parameters"].update(tol={"splitter": ["check_cv", {}]}), "does not know"),
        (lambda d, m: d["attributes"].update(predict=1), "'predict' is not"),
        (lambda d, m: d["attributes"].update(n_features_in_=5), "describe 5 columns"),
        (lambda d, m: d["attributes"].pop("coef_"), "coef_ is missing"),
        (lambda d, m: m.pop("0.npy"), "'0.npy' is missing"),
        (lambda d, m: m.update({"0.npy": b"text"}), "not a NumPy array"),
        (lambda d, m: m.update({"0.npy": OVERSIZED_HEADER}), "claims the shape"),
        (lambda d, m: m.update({"model.json": "{"}), "not valid JSON"),
        (lambda d, m: m.update({"model.json": "[" * 10**6}), "damaged"),
    ],
)
def test_invalid_file_raises_value_error_with_the_cause(change, message, path):
    save(get_fitted_example("L1Classifier"), path)
    rewrite_archive(path, change)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_compressed_or_oversized_file_raises_value_error(path, monkeypatch):
    save(get_fitted_example("L1Classifier"), path)
    rewrite_archive(path, lambda *_: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        load(path)
    monkeypatch.setattr(archive, "MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        load(path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_file_with_one_array_replaced_raises_or_predicts_the_same(name, path):
    model, inputs = get_fitted_example(name), EXAMPLES[name][1]
    save(model, path)
    with np.load(path) as content:
        arrays = {f"{key}.npy": content[key] for key in content.files if key != "model.json"}
    n_rejected = 0
    for key, array in arrays.items():
        replacements = [np.concatenate([array, array]), array[None], array[:0]]
        if array.dtype.kind == "f":
            replacements.append(array * np.nan)
        for replacement in replacements:
            save(model, path)
            rewrite_archive(
                path, lambda _, members, k=key, a=replacement: members.update({k: to_npy_bytes(a)})
            )
            try:
                loaded = load(path)
            except ValueError:
                n_rejected += 1
            else:
                assert_identical(
                    compute_predictions(loaded, inputs), compute_predictions(model, inputs)
                )
    assert n_rejected >= 4
