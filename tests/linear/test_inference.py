"""`infer_coefficients` against statsmodels, and the coverage of its intervals in simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import sparsemlp as sm
from sparsemlp import L1Classifier, L1Regressor, L1RegressorCV

N_ROWS = 300
COLUMNS = ["term", "estimate", "std_error", "lower", "upper", "p_value"]
families, links = statsmodels.families, statsmodels.families.links


def make_data(loss="squared", seed=0):
    """Return X, and a y of this loss that is more dispersed than the loss assumes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 3]
    X[:, 3] *= rng.random(N_ROWS) < 0.3
    scores = 0.6 * X[:, 0] - 3 * X[:, 2] + 0.5 * rng.normal(size=N_ROWS)
    if loss in ("logistic", "probit", "squared_hinge"):
        return X, (rng.random(N_ROWS) < special.expit(scores)).astype(int)
    if loss in ("poisson", "tweedie"):
        return X, rng.poisson(np.exp(scores))
    if loss == "gamma":
        return X, rng.gamma(2, np.exp(scores))
    return X, scores + abs(X[:, 0]) * rng.normal(size=N_ROWS)


def make_model(loss, alpha=0, **parameters):
    is_classifier = loss in ("logistic", "probit", "squared_hinge")
    return (L1Classifier if is_classifier else L1Regressor)(alpha, loss, **parameters)


def infer(model, X, y, groups=None, **row_arguments):
    model.fit(X, y, **row_arguments)
    return model.infer_coefficients(X, y, groups=groups, **row_arguments)


def get_covariance_options(groups):
    if groups is None:
        return {"cov_type": "HC0"}
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


def assert_matches_reference(table, reference):
    assert_allclose(table["estimate"], np.ravel(reference.params, "F"), rtol=1e-5, atol=1e-7)
    assert_allclose(table["std_error"], np.ravel(reference.bse, "F"), rtol=1e-5)
    assert_allclose(table["p_value"], np.ravel(reference.pvalues, "F"), atol=1e-5)


def assert_tables_equal(actual, expected):
    for name in COLUMNS[1:]:
        assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("groups", [None, np.arange(N_ROWS) % 23])
@pytest.mark.parametrize(
    ("loss", "family"),
    [
        ("squared", families.Gaussian()),
        ("logistic", families.Binomial()),
        ("probit", families.Binomial(links.Probit())),
        ("poisson", families.Poisson()),
        ("gamma", families.Gamma(links.Log())),
        ("tweedie", families.Tweedie(var_power=1.5)),
    ],
)
def test_unpenalized_errors_match_statsmodels_glm(loss, family, groups):
    (X, y), offset = make_data(loss), np.cos(np.arange(N_ROWS)) / 2
    table = infer(make_model(loss), X, y, groups, offset=offset)
    glm = statsmodels.GLM(y, statsmodels.add_constant(X), family, offset=offset)
    reference = glm.fit(tol=1e-13, **get_covariance_options(groups))

    assert list(table) == COLUMNS
    assert_matches_reference(table, reference)
    assert_allclose(np.c_[table["lower"], table["upper"]], reference.conf_int(), atol=1e-4)


@pytest.mark.parametrize("groups", [None, np.arange(N_ROWS) // 7])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weighted_errors_match_statsmodels_wls(fit_intercept, container, groups):
    (X, y), weights = make_data(), np.linspace(0.5, 4, N_ROWS)
    model = L1Regressor(0, fit_intercept=fit_intercept)
    table = infer(model, container(X), y, groups, sample_weight=weights)
    wls = statsmodels.WLS(y, statsmodels.add_constant(X) if fit_intercept else X, weights)
    assert_matches_reference(table, wls.fit(**get_covariance_options(groups)))


def test_softmax_contrasts_match_statsmodels_mnlogit():
    X, values = make_data()
    y = np.array(["a", "b", "c"])[np.digitize(values, [-0.5, 0.5])]
    table = infer(L1Classifier(0), X, y)
    reference = statsmodels.MNLogit(y, statsmodels.add_constant(X)).fit(disp=0, cov_type="HC0")
    assert table["output"].tolist() == ["b"] * 5 + ["c"] * 5
    assert_matches_reference(table, reference)


@pytest.mark.parametrize("loss", ["huber", "squared_hinge"])
def test_piecewise_quadratic_errors_match_closed_form(loss):
    X, y = make_data(loss)
    model = make_model(loss, tol=1e-9)
    table, design = infer(model, X, y), statsmodels.add_constant(X)
    coefs = np.append(model.intercept_, model.coef_)
    if loss == "huber":
        gradients = np.clip(design @ coefs - y, -model.delta_, model.delta_)
        is_quadratic = abs(gradients) < model.delta_
    else:
        gradients = np.maximum(1 - (2 * y - 1) * (design @ coefs), 0)
        is_quadratic = gradients > 0

    influences = np.linalg.solve(design.T * is_quadratic @ design, design.T * gradients)
    assert_allclose(table["estimate"], coefs, atol=1e-5)
    assert_allclose(table["std_error"], np.linalg.norm(influences, axis=1), rtol=1e-4)


def test_quantile_errors_approach_asymptotic_formula():
    rng, n_rows, quantile = np.random.default_rng(0), 4000, 0.8
    X = rng.normal(size=(n_rows, 2))
    y = X[:, 0] + rng.normal(size=n_rows)
    table = infer(L1Regressor(0, "quantile", quantile=quantile), X, y)
    density = stats.norm.pdf(stats.norm.ppf(quantile))
    reference = statsmodels.QuantReg(y, statsmodels.add_constant(X)).fit(quantile)

    assert_allclose(table["estimate"], reference.params, atol=1e-3)
    expected = np.sqrt(quantile * (1 - quantile) / n_rows) / density
    assert_allclose(table["std_error"], expected, rtol=0.15)


def make_table():
    X, y = make_data()
    zone = np.random.default_rng(1).choice(["east", "north", "west"], N_ROWS, p=[0.2, 0.5, 0.3])
    return pd.DataFrame({"dose": X[:, 0], "zone": zone}), y + 0.4 * (zone == "west")


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_levels_are_contrasts_with_most_frequent_level(fit_intercept):
    frame, y = make_table()
    frame.loc[:2, "zone"] = ["rare 1", "rare 2", "rare 3"]
    table = infer(L1Regressor(0, fit_intercept=fit_intercept), frame, y)
    indicators = [frame.zone == "east", frame.zone == "west", frame.index < 3]
    design = np.column_stack([np.ones(N_ROWS), frame.dose, *indicators])

    terms = ["(intercept)", "dose", "zone=east", "zone=west", "zone=<other>"]
    assert table["term"].tolist() == terms
    assert_matches_reference(table, statsmodels.OLS(y, design).fit(cov_type="HC0"))


def test_loaded_model_covers_columns_that_it_dropped(tmp_path):
    frame, y = make_table()
    model = L1Regressor(1e3).fit(frame, y)
    sm.save(model, tmp_path / "model.npz")
    table = sm.load(tmp_path / "model.npz").infer_coefficients(frame, y)

    assert not model.coef_.any()
    assert_allclose(table["estimate"], infer(L1Regressor(0), frame, y)["estimate"])
    assert_tables_equal(table, model.infer_coefficients(frame, y))


def test_excluded_column_has_no_term():
    frame, y = make_table()
    table = infer(L1Regressor(0, penalty_weights={"zone": np.inf}), frame, y)
    assert_tables_equal(table, infer(L1Regressor(0), frame[["dose"]], y))
    with pytest.raises(ValueError, match="excludes every column"):
        infer(L1Regressor(0, penalty_weights=[np.inf, np.inf]), frame, y)


def test_zero_weight_rows_are_ignored():
    (X, y), weights = make_data(), np.arange(N_ROWS) % 3 > 0
    groups = np.arange(N_ROWS) % 12
    expected = infer(L1Regressor(0), X[weights], y[weights], groups[weights])
    assert_tables_equal(infer(L1Regressor(0), X, y, groups, sample_weight=weights), expected)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_several_targets_match_separate_models(loss):
    X, y = make_data(loss)
    targets = np.c_[y, y[::-1]]
    table = pd.DataFrame(infer(make_model(loss), X, targets))
    for k in range(2):
        expected = infer(make_model(loss), X, targets[:, k])
        assert_tables_equal(table[table.output == str(k)], expected)


def test_units_of_columns_and_target_do_not_change_p_values():
    X, y = make_data()
    expected = infer(L1Regressor(), X, y)["p_value"][1:]
    table = infer(L1Regressor(), X * [1e-9, 1, 1e9, 1] + [0, 1e9, 0, 0], 1e6 * y + 1e12)
    assert_allclose(table["p_value"][1:], expected, rtol=1e-4)


def make_wide_data(rng, loss, n_rows, n_columns):
    """Return autocorrelated columns, a target that depends on three, and the coefficients."""
    X = rng.normal(size=(n_rows, n_columns))
    for j in range(1, n_columns):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    coefs = np.zeros(n_columns)
    coefs[[0, 1, 10]] = 1, 0.5, -1
    if loss == "logistic":
        return X, X @ coefs + rng.logistic(size=n_rows) > 0, coefs
    return X, X @ coefs + rng.normal(size=n_rows), coefs


@pytest.mark.parametrize(
    ("loss", "n_rows", "n_columns"),
    [("squared", 80, 120), ("squared", 200, 40), ("logistic", 150, 160)],
)
def test_debiased_intervals_have_nominal_coverage(loss, n_rows, n_columns):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(40):
        X, y, coefs = make_wide_data(rng, loss, n_rows, n_columns)
        table = infer(make_model(loss, 0.1), X, y)
        is_covered.append((table["lower"][1:] <= coefs) & (coefs <= table["upper"][1:]))

    assert 0.93 <= np.mean(is_covered) <= 0.97
    assert np.mean(np.array(is_covered)[:, coefs != 0]) >= 0.89


def test_wide_cluster_intervals_have_nominal_coverage():
    rng, groups, is_covered = np.random.default_rng(0), np.arange(200) // 4, []
    for _ in range(10):
        X = rng.normal(size=(50, 210))[groups] + 0.5 * rng.normal(size=(200, 210))
        y = 2 * X[:, 0] + rng.normal(size=50)[groups] + 0.5 * rng.normal(size=200)
        is_covered.append(infer(L1Regressor(0.3), X, y, groups)["p_value"][2:] > 0.05)
    assert 0.93 <= np.mean(is_covered) <= 0.97


def test_selection_does_not_change_the_table():
    X, y, _ = make_wide_data(np.random.default_rng(0), "squared", 60, 80)
    expected = infer(L1Regressor(0.05), X, y)
    for model in L1Regressor(0.3, refit=True), L1RegressorCV(5, eps=0.1, positive=True):
        assert_tables_equal(infer(model, X, y), expected)
    assert_tables_equal(infer(L1Regressor(0.05), sparse.csr_array(X), y), expected)


@pytest.mark.parametrize("n_noise_columns", [0, 200])
def test_collinear_columns_get_nan_and_a_warning(n_noise_columns):
    X, y = make_data()
    X = np.c_[X, 2 * X[:, 0], np.random.default_rng(0).normal(size=(N_ROWS, n_noise_columns))]
    with pytest.warns(UserWarning, match="'x0', 'x4'"):
        table = infer(L1Regressor(0.05), X, y)
    assert np.flatnonzero(np.isnan(table["std_error"][1:])).tolist() == [0, 4]
    assert table["lower"][3] < -3 < table["upper"][3]


def test_level_without_events_gets_nan_and_others_stay_valid():
    X, y = make_data("logistic")
    is_separated = (y == 0) & (np.arange(N_ROWS) < 20)
    with pytest.warns(UserWarning, match=r"\['x4'\]"):
        table = infer(L1Classifier(0.01), np.c_[X, is_separated], y)
    expected = infer(L1Classifier(0), X[~is_separated], y[~is_separated])
    assert np.isnan(table["estimate"][5])
    assert_allclose(table["estimate"][:5], expected["estimate"], rtol=1e-4)


def test_rare_columns_without_events_are_not_significant():
    rng = np.random.default_rng(0)
    X, y = (rng.random((500, 200)) < 0.04).astype(float), rng.random(500) < 0.04
    assert np.mean(infer(L1Classifier(0.05), X, y)["p_value"][1:] < 0.05) <= 0.07


def test_term_within_one_group_has_no_standard_error():
    (X, y), groups = make_data(), np.arange(N_ROWS) % 10
    with pytest.warns(UserWarning, match=r"\['x4'\]"):
        table = infer(L1Regressor(0), np.c_[X, groups == 3], y, groups)
    assert np.isfinite(table["estimate"]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"confidence_level": 95}, "confidence_level"),
        ({"groups": np.zeros(N_ROWS)}, "at least 2 groups"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"offset": None}, "fitted with an offset"),
        ({"X": np.ones((N_ROWS, 3))}, "the 4 columns of fit"),
        ({"y": np.arange(N_ROWS) % 2 + 1}, "classes"),
        ({"X": np.eye(4), "y": [0, 1, 0, 1]}, "more rows than terms"),
        ({"y": make_data()[0][:, 0] > 0}, "separate the outcomes completely"),
    ],
)
def test_invalid_arguments_raise_value_error(changes, message):
    X, y = make_data("logistic")
    model = L1Classifier(0).fit(X, y, offset=0)
    with pytest.raises(ValueError, match=message):
        model.infer_coefficients(**{"X": X, "y": y, "offset": 0, **changes})


def test_huber_with_several_targets_raises_value_error():
    X, y = make_data()
    with pytest.raises(ValueError, match="several targets"):
        infer(L1Regressor(loss="huber"), X, np.c_[y, -y])
