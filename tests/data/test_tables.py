"""Tables with text, categories, dates and missing values, in every estimator and container."""

import unicodedata
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold

import sparsemlp as sm
from sparsemlp._data import shards
from sparsemlp._data.scaling import compute_medians
from tests.helpers.estimators import MODELS, compute_scores, parametrize_models

ZONES = {"North": 2.0, "Süd": -1.0, "east": 0.0, "West": -1.0}
REGRESSORS = MODELS[0], MODELS[2]


def make_houses(n=240, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": rng.normal(100, 20, n).round(1),
            "zone": rng.choice(list(ZONES), n),
            "age": rng.integers(5, 60, n).astype(float),
            "sold": pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "noise": rng.choice(list("abc"), n),
        }
    )
    years = (table.sold - table.sold.min()).dt.days / 365
    y = table.area / 20 + table.zone.map(ZONES) + years / 2 + 0.2 * rng.normal(size=n)
    is_missing = rng.random(n) < 0.2
    table.loc[is_missing, "age"] = np.nan
    table.loc[rng.random(n) < 0.1, "noise"] = None
    y = (y + is_missing).to_numpy()
    return table, y - np.median(y)


TABLE, Y = make_houses()


def fit_model(model, table=TABLE, y=Y, **parameters):
    return clone(model).set_params(**parameters).fit(table, y > 0 if is_classifier(model) else y)


def assert_same_model(model, table, atol=1e-6, **parameters):
    assert_allclose(
        compute_scores(fit_model(model, table, **parameters), table),
        compute_scores(fit_model(model), TABLE),
        0,
        atol,
    )


@parametrize_models(MODELS)
def test_raw_table_is_fitted_and_reported_by_column(model, tmp_path):
    before, (new, y) = TABLE.copy(), make_houses(seed=1)
    model = fit_model(model)
    assert model.score(new, y > 0 if is_classifier(model) else y) > 0.85
    assert model.get_support().shape == model.feature_importances_.shape == (5,)
    assert set(list(model.get_importances())[:2]) == {"area", "zone"}
    sm.save(model, tmp_path / "model.npz")
    assert_array_equal(
        compute_scores(sm.load(tmp_path / "model.npz"), new), compute_scores(model, new)
    )
    pd.testing.assert_frame_equal(TABLE, before)


def test_paths_accept_tables():
    path = sm.l1_path(TABLE, Y, max_features=2)
    used = {name.split("=")[0] for name in path.feature_names[path.coefs[-1] != 0]}
    assert used == {"area", "zone"}
    best = sm.mlp_path(TABLE, Y, along="inputs", alphas=6, random_state=0).best(max_inputs=2)
    assert set(best.get_importances()) == {"area", "zone"}


def test_named_inputs_reproduce_the_linear_predictions():
    model = sm.L1Regressor(0, tol=1e-9).fit(TABLE, Y)
    names, inputs = model.encoder_.get_feature_names_out(), model.encoder_.transform(TABLE)
    assert names.tolist()[:4] == ["area", "age", "sold", "age=<missing>"]
    assert_array_equal(inputs.toarray()[:, names == "zone=Süd"].ravel(), TABLE.zone == "Süd")
    assert_allclose(inputs @ model.coef_ + model.intercept_, model.predict(TABLE))
    reference_inputs = pd.get_dummies(TABLE[["area", "zone", "noise"]]).assign(
        age=TABLE.age.fillna(0),
        is_missing=TABLE.age.isna(),
        day=(TABLE.sold - TABLE.sold[0]).dt.days,
    )
    assert_allclose(
        model.predict(TABLE),
        LinearRegression().fit(reference_inputs, Y).predict(reference_inputs),
        0,
        1e-6,
    )


@pytest.mark.parametrize("standardize", [True, False])
def test_category_is_one_group_of_the_penalty(standardize):
    table = TABLE[["area", "zone", "noise"]]
    model = sm.L1Regressor(0.1, standardize=standardize, tol=1e-9).fit(table, Y)
    gradient = model.encoder_.transform(table).T @ (model.predict(table) - Y) / len(Y)
    weight, (noise, zone) = 0.1 * (3 / 4) ** (standardize / 2), np.split(model.coef_[1:], 2)[::-1]
    assert_allclose(gradient[1:5], -weight * zone / np.linalg.norm(zone), atol=1e-8)
    assert not noise.any() and np.linalg.norm(gradient[5:]) < weight
    parts = np.array(
        [np.std(model.coef_[0] * table.area), zone[pd.factorize(table.zone, True)[0]].std()]
    )
    assert model.feature_importances_[0] == pytest.approx(parts[0] / parts.sum(), rel=0.05)


def respell_values(column, *changes):
    return [changes[i % len(changes)](value) for i, value in enumerate(column)]


CONTAINERS = {
    "polars": lambda: pl.from_pandas(TABLE),
    "polars enum": lambda: pl.from_pandas(TABLE).cast({"zone": pl.Enum([*ZONES, "unused"])}),
    "polars category": lambda: pl.from_pandas(TABLE).cast(
        {"zone": pl.Categorical, "sold": pl.Date}
    ),
    "arrow": lambda: pa.Table.from_pandas(TABLE),
    "arrow dictionary": lambda: pa.Table.from_pandas(TABLE.astype({"zone": "category"})),
    "arrow types": lambda: TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "nullable types": lambda: TABLE.convert_dtypes(),
    "objects": lambda: TABLE.astype(object),
    "object array": lambda: TABLE.to_numpy(object),
    "lists": lambda: TABLE.to_numpy(object).tolist(),
    "time zone": lambda: TABLE.assign(sold=TABLE.sold.dt.tz_localize("UTC")),
    "milliseconds": lambda: TABLE.astype({"sold": "datetime64[ms]"}),
    "dates": lambda: TABLE.assign(sold=TABLE.sold.dt.date),
    "spelling": lambda: TABLE.assign(
        zone=respell_values(
            TABLE.zone, str.upper, " {} ".format, lambda z: unicodedata.normalize("NFD", z)
        )
    ),
    "blanks": lambda: TABLE.assign(
        noise=TABLE.noise.fillna(" "), age=TABLE.age.astype(object).fillna("?")
    ),
    "text": lambda: TABLE.assign(
        area=[f"{area} m²".replace(".", ",") for area in TABLE.area],
        sold=TABLE.sold.dt.strftime("%d.%m.%Y"),
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_model(container):
    table, model = CONTAINERS[container](), sm.L1Regressor(tol=1e-9)
    assert_same_model(model, table)
    model = fit_model(model, table)
    first = table.iloc[:3] if hasattr(table, "iloc") else table[:3]
    assert_allclose(model.predict(first), model.predict(table)[:3], rtol=1e-12)
    if hasattr(model, "feature_names_in_"):
        assert_allclose(model.predict(TABLE), model.predict(table), atol=1e-9)


@parametrize_models(REGRESSORS)
def test_columns_and_levels_are_matched_by_name_and_value(model):
    model, zones = fit_model(model), pd.CategoricalDtype([*reversed(ZONES), "unused"])
    for rows in (TABLE, TABLE[:2]):
        shuffled = rows[rows.columns[::-1]].astype({"zone": zones})
        assert_array_equal(model.predict(shuffled), model.predict(rows))
    with pytest.raises(ValueError, match="missing:\n- zone"):
        model.predict(TABLE.drop(columns="zone"))


def test_declared_levels_keep_their_case():
    zone = pd.Categorical(["a", "A"] * 10)
    model = sm.L1Regressor(1e-6).fit(pd.DataFrame({"zone": zone}), [0, 1] * 10)
    assert_allclose(model.predict(pd.DataFrame({"zone": ["a", " A"]})), [0, 1], atol=1e-4)


def test_unseen_level_has_the_average_effect():
    model, rows = fit_model(MODELS[0]), TABLE.iloc[[0] * len(ZONES)]
    average = model.predict(rows.assign(zone=list(ZONES))).mean()
    assert_allclose(model.predict(rows.assign(zone="new")), average, atol=1e-3)


@parametrize_models(REGRESSORS)
@pytest.mark.parametrize("n_rows", [1, 50])
def test_unexpected_missing_value_is_imputed_with_a_warning(model, n_rows):
    model, rows = fit_model(model), TABLE[:n_rows]
    for column, fill_value in (("area", TABLE.area.mean()), ("zone", "new")):
        with pytest.warns(UserWarning, match=f"column '{column}', which had none"):
            predicted = model.predict(rows.assign(**{column: None}))
        assert_allclose(predicted, model.predict(rows.assign(**{column: fill_value})), atol=0.15)


@parametrize_models(REGRESSORS)
def test_column_that_was_all_missing_is_ignored(model):
    model = fit_model(model, TABLE.assign(empty=np.nan))
    expected = model.predict(TABLE.assign(empty=np.nan))
    assert_array_equal(model.predict(TABLE.assign(empty="text")), expected)
    assert not model.get_support()[-1]


@parametrize_models(MODELS)
def test_table_with_no_usable_column_raises_value_error(model):
    table = pd.DataFrame({"id": [f"row {i}" for i in range(len(Y))], "empty": np.nan})
    with pytest.raises(ValueError, match=r"no usable column.*'id', 'empty'"):
        fit_model(model, table)


def test_level_is_the_same_in_single_precision():
    X = np.c_[[0.1, 0.7] * 5]
    model = sm.L1Regressor(0, categorical_features=[0]).fit(X.astype(np.float32), X[:, 0])
    assert_allclose(model.predict(X), X[:, 0])


@parametrize_models(MODELS)
def test_identifier_column_does_not_change_the_model(model):
    assert_same_model(model, TABLE.assign(id=[f"row {i}" for i in range(len(Y))]))


@parametrize_models(REGRESSORS)
def test_rare_levels_are_not_inflated(model):
    y, rare = Y + 3 * (np.arange(len(Y)) < 3), np.where(np.arange(len(Y)) < 2, "rare", "common")
    model = fit_model(
        model, TABLE.assign(rare=rare, once=np.arange(len(Y)) == 2).astype({"once": "category"}), y
    )
    assert not model.get_support()[-1]
    assert model.feature_importances_[-2] < model.feature_importances_[:2].min() / 2


@parametrize_models(REGRESSORS)
@pytest.mark.parametrize("categorical_features", [["zone"], [1], np.arange(5) == 1])
def test_numbers_can_be_declared_categories(model, categorical_features):
    numbers = {zone: 2**60 + k for k, zone in enumerate(sorted(ZONES, key=str.casefold))}
    assert_same_model(
        model, TABLE.assign(zone=TABLE.zone.map(numbers)), categorical_features=categorical_features
    )


def test_per_column_parameters_are_matched_by_name(tmp_path):
    by_index = sm.L1Regressor(penalty_weights=[1, np.inf, 0, 1, 1], groups=[0, 1, 2, 0, 3])
    weights, groups = {"age": 0, "zone": np.inf}, {"sold": "g", "area": "g"}
    for mapping_type in (dict, pd.Series):
        model = sm.L1Regressor(
            penalty_weights=mapping_type(weights), groups=mapping_type(groups)
        ).fit(TABLE, Y)
        sm.save(model, tmp_path / "model.npz")
        refitted = clone(sm.load(tmp_path / "model.npz")).fit(TABLE, Y)
        assert_array_equal([model.coef_, refitted.coef_], [fit_model(by_index).coef_] * 2)
    assert not model.get_support()[1]
    numbered = TABLE[["area", "age"]].set_axis([1, 0], axis=1)
    excluded = sm.L1Regressor(0, penalty_weights=pd.Series([np.inf, 1])).fit(numbered, Y)
    assert excluded.get_support().tolist() == [True, False]
    with pytest.raises(ValueError, match="penalty_weights names 'size'"):
        fit_model(MODELS[0], penalty_weights={"size": 0})


def test_networks_get_the_cycles_that_the_dates_span():
    rng = np.random.default_rng(0)
    days = pd.DataFrame(
        {"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(200), "D")}
    )
    y = 1.0 * (days.day.dt.day_of_week >= 5)
    model = sm.SparseMLPRegressor(random_state=0).fit(days[:150], y[:150])
    assert model.encoder_.get_feature_names_out().tolist() == [
        "day",
        "sin(day/week)",
        "cos(day/week)",
    ]
    assert model.score(days[150:], y[150:]) > 0.95
    assert sm.L1Regressor().fit(days, y).coef_.shape == (1,)


def test_durations_are_seconds():
    spans = pd.to_timedelta(np.arange(20), "min")
    for column in (spans, spans.as_unit("s"), [f"0:{m:02}" for m in range(20)]):
        model = sm.L1Regressor(0).fit(pd.DataFrame({"wait": column}), np.arange(20))
        assert model.coef_ == pytest.approx(1 / 60)


def test_encoder_is_fitted_inside_each_fold():
    table = TABLE.assign(rare=np.arange(len(Y)) // 3 % 70, area=TABLE.area.mask(TABLE.index == 0))
    folds, options = KFold(3, shuffle=True, random_state=1), {"categorical_features": ["rare"]}
    cv_model = sm.L1RegressorCV([0.05, 0.01], cv=folds, tol=1e-8, **options).fit(table, Y)
    single = sm.L1Regressor(tol=1e-8, **options)
    search = GridSearchCV(
        single, {"alpha": cv_model.alphas_}, cv=folds, scoring="neg_mean_squared_error"
    )
    with pytest.warns(UserWarning, match="'area'"):
        search.fit(table, Y)
    assert_allclose(
        cv_model.cv_scores_.mean(axis=1), search.cv_results_["mean_test_score"], rtol=1e-6
    )


def test_warm_start_with_new_levels_matches_a_cold_start():
    part = TABLE.zone != "east"
    warm = fit_model(MODELS[0], TABLE[part], Y[part], warm_start=True, tol=1e-9).fit(TABLE, Y)
    assert_allclose(warm.coef_, fit_model(MODELS[0], tol=1e-9).coef_, atol=1e-7)


def test_sklearn_export_includes_the_encoder():
    model = fit_model(MODELS[2])
    assert_allclose(model.to_sklearn().predict(TABLE), model.predict(TABLE), atol=1e-8)


@parametrize_models(MODELS[:4])
@pytest.mark.parametrize("storage", ["sparse", "float32", "map", "dask", "dask frame"])
def test_missing_values_and_levels_are_read_from_every_storage(
    model, storage, tmp_path, monkeypatch
):
    X = np.c_[TABLE.area, pd.factorize(TABLE.zone)[0], TABLE.age * (TABLE.age > 30)].round()
    model = clone(model).set_params(categorical_features=[1])
    model = model if hasattr(model, "max_units") else model.set_params(alpha=0.01, tol=1e-8)
    stored = sparse.csc_array(X) if storage == "sparse" else X.astype(np.float32)
    if storage == "map":
        for name, value in (("STREAMED_BYTES", 0), ("SHARD_ENTRIES", 100), ("MIN_SHARD_ROWS", 10)):
            monkeypatch.setattr(shards, name, value)
        np.save(tmp_path / "X.npy", X)
        stored = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif storage == "dask":
        stored = pytest.importorskip("dask.array").from_array(X, ((1, 0, 99, 140), 2))
    elif storage == "dask frame":
        X = TABLE.assign(sold=TABLE.sold.astype(str))
        stored = pytest.importorskip("dask.dataframe").from_pandas(X, 7)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        actual = np.asarray(compute_scores(fit_model(model, stored), stored))
    assert_allclose(actual, compute_scores(fit_model(model, X), X), atol=1e-3)


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        ([np.inf, *Y[1:]], ValueError, "infinity in column 'extra'"),
        (["inf", *map(str, Y[1:])], ValueError, "infinity in column 'extra'"),
        ([{}, *Y[1:]], TypeError, "Column 'extra' of X holds {}"),
        ([TABLE.sold[0], *Y[1:]], ValueError, "Column 'extra' of X mixes dates and numbers"),
        (["twelve", *Y[1:]], ValueError, "Column 'extra' of X holds the text 'twelve'"),
    ],
)
def test_invalid_value_error_names_the_column(column, error, message):
    with pytest.raises(error, match=message):
        fit_model(MODELS[0], TABLE.assign(extra=column))


def test_column_of_another_kind_at_predict_raises_value_error():
    model = fit_model(MODELS[0])
    for rows in (TABLE, TABLE[:1]):
        with pytest.raises(
            ValueError, match="'sold' of X holds numbers, but the model needs dates"
        ):
            model.predict(rows.assign(sold=1.0))
        with pytest.raises(ValueError, match="'area' of X holds the text '12 %'"):
            model.predict(rows.assign(area="12 %"))
    with pytest.raises(ValueError, match="the categories in column 'zone'"):
        fit_model(MODELS[0], solver="sqp")


@given(st.integers(0, 2**32), st.integers(1, 3000), st.integers(1, 6), st.booleans())
def test_median_does_not_depend_on_the_shards(seed, n_rows, n_shards, tied):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.standard_cauchy(n_rows).round(0 if tied else 9))
    counts, cuts = rng.integers(1, 4, n_rows), np.sort(rng.integers(n_rows, size=n_shards - 1))
    parts = shards.LocalShards(
        list(zip(np.split(values, cuts), np.split(1.0 * counts, cuts), strict=True))
    )
    expected = np.repeat(values, counts)[(counts.sum() - 1) // 2]
    assert compute_medians(parts, lambda part, _: [part], None) == [expected]


@pytest.mark.parametrize("estimator_class", [sm.L1Regressor, sm.SparseMLPRegressor])
def test_uncopied_numeric_block_gives_the_model_of_a_copy(estimator_class):
    rng = np.random.default_rng(0)
    numbers, zone = np.asfortranarray(rng.normal(size=(300, 3))), rng.choice(["a", "b"], 300)
    y = numbers[:, 0] - numbers[:, 2] + (zone == "a") + rng.normal(size=300) / 5
    block = pd.DataFrame(numbers.copy("F"), columns=list("uvw"), copy=False).assign(zone=zone)
    separate = pd.concat([block[name].copy() for name in block], axis=1)
    options = {"random_state": 0} if estimator_class is sm.SparseMLPRegressor else {}
    first, second = (estimator_class(**options).fit(X, y) for X in (block, separate))
    assert_allclose(first.predict(block), second.predict(separate))
    assert_allclose(first.predict(block[["w", "zone", "u", "v"]]), second.predict(separate))
    assert_array_equal(block[list("uvw")], numbers)
    # Deferred statistics must not follow a change to the caller's frame.
    block.iloc[:, :3] *= 100
    assert_allclose(first.predict_interval(separate), second.predict_interval(separate))
