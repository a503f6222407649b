import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import sparsemlp as sm
from tests.export.cases import CASES, TEST_TABLE, TRAINING_TABLE, get_fitted_case
from tests.helpers.random_predictors import RandomEnsemble
from tests.helpers.raw_table import TARGET
from tests.helpers.saved_examples import CODES, FIXTURES, X, Y

sqlglot = pytest.importorskip("sqlglot")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def score_in_database(database, model, table, table_name="applicants", **options):
    database.create_table(table_name, table)
    return database.run_query(sm.to_sql(model, table_name, dialect=database.dialect, **options))


def get_result(results, name):
    """The column `name`, or the columns `name_0`, `name_1` and so on."""
    return np.asarray(results[name] if name in results else results.filter(regex=rf"^{name}_\d+$"))


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, strict=True)


def assert_same_predictions(results, model, rows):
    if not hasattr(model, "classes_"):
        assert_close(get_result(results, "prediction"), model.predict(rows))
        return
    assert_array_equal(get_result(results, "label"), model.predict(rows))
    if hasattr(model, "predict_proba"):
        assert_close(get_result(results, "probabilities"), model.predict_proba(rows))
    else:
        assert_close(get_result(results, "scores"), model.decision_function(rows))


def assert_same_explanation(results, explanation):
    assert_close(get_result(results, "base_value"), explanation.base_values)
    values = np.atleast_3d(explanation.values)
    for output in range(values.shape[2]):
        prefix = "contribution" if values.shape[2] == 1 else f"contribution_{output}"
        names = [f"{prefix}_{name}" for name in explanation.feature_names]
        assert_close(results[names].to_numpy(), values[:, :, output])


def assert_database_matches(database, model, table):
    assert_same_predictions(score_in_database(database, model, table), model, table)


@pytest.mark.parametrize("name", CASES)
def test_statement_equals_predict_and_explain(database, name):
    model = get_fitted_case(name)
    assert_database_matches(database, model, TEST_TABLE)
    results = score_in_database(database, model, TEST_TABLE, explain=True)
    assert_same_predictions(results, model, TEST_TABLE)
    assert_same_explanation(results, model.explain(TEST_TABLE))


def test_result_has_the_key_columns_and_the_names_of_the_onnx_outputs(database):
    table = TEST_TABLE.assign(id=np.arange(len(TEST_TABLE))[::-1])
    results = score_in_database(database, get_fitted_case("logistic"), table, key_columns="id")
    assert list(results) == ["id", "label", "probabilities_0", "probabilities_1"]
    assert_array_equal(results["id"], table["id"])


def test_names_levels_and_classes_stay_text(database):
    texts = [
        "it's",
        'say "no"',
        "'); DROP TABLE t; --",
        "back\\",
        "a\nb",
        "%s ? :x $1",
        "/*",
        "`[]",
    ]
    rng = np.random.default_rng(0)
    codes = rng.integers(len(texts), size=200)
    table = pd.DataFrame({name: rng.normal(size=200) + codes for name in [*texts[1:], "select"]})
    table[texts[0]] = np.array(texts, object)[codes]
    model = sm.L1Classifier(1e-4).fit(table, np.array(texts[:3])[codes % 3])

    for table_name in ('x"; DROP TABLE y; --', "stage_0", "a.b"):
        results = score_in_database(database, model, table[:40], table_name, explain=True)
        assert_same_predictions(results, model, table[:40])
        assert_same_explanation(results, model.explain(table[:40]))


def test_tuple_is_a_qualified_table_name(database):
    model = get_fitted_case("linear")
    database.create_table("loans", TEST_TABLE)
    statement = sm.to_sql(model, (database.temporary_schema, "loans"), dialect=database.dialect)
    assert_same_predictions(database.run_query(statement), model, TEST_TABLE)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_levels_are_matched_as_the_encoder_matches_them(database, dtype):
    levels = ["North End", "Zürich", "m²", "ΟΔΟΣ", "tab\t", "a\u00a0b", None]
    table = pd.DataFrame({"city": pd.Series(levels * 9, dtype=dtype)})
    model = sm.L1Regressor(1e-3).fit(table, np.arange(63) % 7)
    variants = ["  north END ", "ZÜRICH", unicodedata.normalize("NFD", "Zürich"), "οδος", "οδοσ"]
    others = ["North", " ", "", "tab", "\tNorth End\r\n", "NA", "n/a"]
    assert_database_matches(database, model, pd.DataFrame({"city": levels + variants + others}))


def test_booleans_durations_zoned_times_and_numeric_levels(database):
    rng = np.random.default_rng(0)
    seconds = rng.integers(-(10**8), 10**8, 120)
    table = pd.DataFrame(
        {
            "flag": rng.random(120) < 0.5,
            "flag_level": rng.random(120) < 0.5,
            "wait": pd.to_timedelta(rng.integers(10**6, size=120), "s"),
            "opened": pd.to_datetime(seconds, unit="s", utc=True).tz_convert("Asia/Tokyo"),
            "branch": rng.choice([3, 17, 2**60 + 1, 2**60 + 2], 120),
            "rate": rng.choice([0.1, 2.0, np.nan], 120),
        }
    )
    table.loc[::9, "wait"] = pd.NaT
    model = RandomEnsemble(categorical_features=["flag_level", "branch", "rate"])
    assert_database_matches(database, model.fit(table, rng.normal(size=120)), table)


def test_time_without_a_zone_gives_null_after_a_fit_in_local_time(database):
    table = pd.DataFrame({"opened": pd.date_range("2024-01-01", periods=50, tz="Asia/Tokyo")})
    model = sm.L1Regressor(1e-3).fit(table, np.arange(50))
    naive_table = table.assign(opened=table["opened"].dt.tz_localize(None))
    assert score_in_database(database, model, naive_table).isna().all(axis=None)


def test_ordered_category_with_a_monotonic_constraint(database):
    grades = ["low", "medium", "high"]
    table = pd.DataFrame({"grade": pd.Categorical([*grades, None] * 10, grades, ordered=True)})
    model = sm.L1Regressor(1e-3, monotonic_cst={"grade": 1}).fit(table, np.arange(40) % 4)
    assert_database_matches(database, model, pd.DataFrame({"grade": [*grades, None, "other"]}))


def test_model_of_an_array_reads_numbered_columns_and_the_offset(database):
    model = sm.L1Regressor(loss="poisson").fit(X, np.exp(Y), offset=X[:, 2])
    table = pd.DataFrame(np.c_[X, X[:, 3]], columns=["x0", "x1", "x2", "x3", "offset"])
    results = score_in_database(database, model, table, explain=True)
    assert_close(results["prediction"].to_numpy(), model.predict(X, X[:, 3]))
    assert_same_explanation(results, model.explain(X, X[:, 3]))


@pytest.mark.parametrize("loss", ["logistic", "probit"])
def test_extreme_scores_neither_overflow_nor_underflow(database, loss):
    table = pd.DataFrame(X).add_prefix("x")
    model = sm.L1Classifier(loss=loss).fit(table, CODES)
    assert_database_matches(database, model, pd.concat([10 * table, 1e4 * table]))


def test_nan_is_a_missing_value(database):
    model = get_fitted_case("network")
    database.create_table("applicants", TEST_TABLE[:1])
    nan = "NULL" if database.dialect == "sqlite" else "CAST('NaN' AS DOUBLE PRECISION)"
    database.connection.execute(f"UPDATE applicants SET area = {nan}")
    results = database.run_query(sm.to_sql(model, "applicants", dialect=database.dialect))
    assert_same_predictions(results, model, TEST_TABLE[:1].assign(area=np.nan))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("column", "text"), [("area", "$1,200"), ("sold", "31/12/2020")])
@pytest.mark.parametrize("name", ["softmax", "network"])
def test_text_that_sqlite_cannot_parse_gives_null(database, name, column, text):
    results = score_in_database(
        database, get_fitted_case(name), TEST_TABLE.assign(**{column: text})
    )
    assert results.isna().all(axis=None)


def test_absent_column_is_an_error(database):
    with pytest.raises(Exception, match="zone"):
        score_in_database(database, get_fitted_case("linear"), TEST_TABLE.drop(columns="zone"))


def test_version_1_model_gives_null_for_a_missing_value(database):
    model = sm.load(FIXTURES / "v1" / "SparseMLPRegressor-deep.npz")
    table = pd.DataFrame(X).add_prefix("x")
    table.loc[0] = np.nan
    results = score_in_database(database, model, table)
    assert results[:1].isna().all(axis=None)
    assert_same_predictions(results[1:], model, X[1:])


def test_wide_network_with_thousands_of_levels_stays_within_the_engines_limits(database):
    class WideNetwork(RandomEnsemble):
        member_shapes = (("tanh", (2,)),)
        inputs_per_source = 16
        n_knots = 3

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 104))).add_prefix("x")
    table["shop"] = [f"shop{row // 2}" for row in range(4000)]
    model = WideNetwork(categorical_features=["shop"]).fit(table, rng.normal(size=4000))
    assert_database_matches(database, model, table[::400])


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "spark"])
def test_other_dialect_gets_one_select_statement(dialect):
    statement = sm.to_sql(get_fitted_case("logistic"), "applicants", dialect=dialect)
    (select,) = sqlglot.parse(statement, dialect)
    assert select.named_selects == ["label", "probabilities_0", "probabilities_1"]


def test_model_beyond_a_size_limit_raises_value_error():
    class LargeEnsemble(RandomEnsemble):
        member_shapes = (("tanh", (400, 400)),) * 2

    with pytest.raises(ValueError, match=r"products and table rows.*limit is 250,000"):
        sm.to_sql(LargeEnsemble().fit(TRAINING_TABLE, TARGET), "t", dialect="duckdb")
    wide = sm.L1Regressor(1e3).fit(np.tile(X, 401), Y)
    with pytest.raises(ValueError, match=r"1,606 columns.*limit is 1,600"):
        sm.to_sql(wide, "t", dialect="duckdb", explain=True)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": sm.L1Regressor()}, NotFittedError, "not fitted"),
        ({"model": "model"}, TypeError, "to_sql takes a fitted"),
        ({"dialect": "sqlight"}, ValueError, "sqlight"),
        ({"dialect": None}, ValueError, "dialect must be"),
        ({"table_name": 3}, TypeError, "table_name must be"),
        ({"table_name": ""}, ValueError, "cannot be a name"),
        ({"key_columns": ["prediction"]}, ValueError, "name of a result"),
    ],
)
def test_invalid_argument_is_named(arguments, error, message):
    defaults = {"model": get_fitted_case("linear"), "table_name": "t", "dialect": "sqlite"}
    with pytest.raises(error, match=message):
        sm.to_sql(**defaults | arguments)
