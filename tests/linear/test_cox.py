"""Cox regression against its definition, one event at a time, and against other libraries."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from statsmodels.duration.hazard_regression import PHReg

import sparsemlp as sm
from sparsemlp import L1Cox, L1CoxCV, losses

parametrize_entry = pytest.mark.parametrize("has_entry", [False, True])


def make_data(n_rows=120, n_columns=6, seed=0, n_times=None, has_entry=False):
    """Return X and y. With `n_times` the times are tied, also with entry times."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + 1
    times = rng.exponential(np.exp(X[:, 1] / 2 - X[:, 0]))
    if n_times:
        times = np.argsort(np.argsort(times)) * n_times // n_rows
    events = (rng.random(n_rows) < 0.7) | (np.arange(n_rows) == times.argmin())
    if not has_entry:
        return X, np.rec.fromarrays([events, times], names=["dead", "days"])
    entries = rng.integers(-1, times) if n_times else times * rng.random(n_rows) ** 2
    return X, np.rec.fromarrays([events, times, entries], names=["dead", "days", "entry"])


def find_rows_at_risk(y, times):
    """Return a mask with a row for each of `times`."""
    times = np.asarray(times)[..., None]
    return (y.days >= times) & (getattr(y, "entry", -1) < times)


def compute_efron_loss(X, y, beta, weights=1.0, offset=0.0, strata=0):
    """Return the value, the gradient, the Hessian and each row's score residual."""
    weights, strata = np.broadcast_to(weights, len(y)), np.broadcast_to(strata, len(y))
    scores = X @ beta + offset
    value, hessian, residuals = -(weights * y.dead) @ scores, 0, np.zeros(X.shape)
    for stratum, time in set(zip(strata[y.dead], y.days[y.dead], strict=True)):
        is_at_risk = (strata == stratum) & find_rows_at_risk(y, time)
        is_tied, max_score = is_at_risk & y.dead & (y.days == time), scores[is_at_risk].max()
        n_tied, mean_weight = is_tied.sum(), weights[is_tied].mean()
        for k in range(n_tied):
            risks = weights * np.exp(np.where(is_at_risk, scores - max_score, -np.inf))
            risks *= 1 - is_tied * k / n_tied
            fractions = risks / risks.sum()
            centered = X - fractions @ X
            value += mean_weight * (np.log(risks.sum()) + max_score)
            hessian += mean_weight * centered.T * fractions @ centered
            residuals += (mean_weight * fractions - is_tied * weights / n_tied)[:, None] * centered
    return value, residuals.sum(axis=0), hessian, residuals


@parametrize_entry
@given(
    n_rows=st.sampled_from([7, 60, 420]),
    n_times=st.sampled_from([None, 1, 3, 30]),
    n_strata=st.sampled_from([1, 4]),
    is_extreme=st.booleans(),
    seed=st.integers(0, 99),
)
def test_loss_matches_definition(has_entry, n_rows, n_times, n_strata, is_extreme, seed):
    (X, y), rng = make_data(n_rows, 19, seed, n_times, has_entry), np.random.default_rng(seed)
    X[:, 3:] *= rng.random((n_rows, 16)) < 0.5
    weights, offset = rng.uniform(0.1, 3, n_rows), rng.normal(size=n_rows)
    strata = rng.choice(n_strata, n_rows)
    beta = rng.normal(size=19) * ((5 if has_entry else 500) if is_extreme else 0.5)

    stored = sparse.csr_array(X) if seed % 2 else X
    loss = losses.Cox(stored, y, sample_weight=weights, offset=offset, strata=strata)
    reference = compute_efron_loss(X, y, beta, weights, offset, strata)
    for actual, expected in zip([*loss(beta), loss.hess(beta)], reference[:3], strict=True):
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-8)


@parametrize_entry
@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("l1_ratio", [1, 0.1])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(150, 8), (40, 150)])
def test_fit_satisfies_optimality_conditions(n_rows, n_columns, l1_ratio, container, has_entry):
    X, y = make_data(n_rows, n_columns, n_times=25, has_entry=has_entry)
    X[:, 2:] *= X[:, 2:] > 1
    weights, offset = np.linspace(1, 2, n_rows), np.cos(np.arange(n_rows))
    strata = np.arange(n_rows) % 2
    model = L1Cox(0.03, l1_ratio=l1_ratio, tol=1e-6).fit(container(X), y, weights, offset, strata)

    stds = np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    gradient = compute_efron_loss(X, y, model.coef_, weights, offset, strata)[1] / weights.sum()
    smooth_gradient = gradient / stds + 0.03 * (1 - l1_ratio) * model.coef_ * stds
    subgradient = -smooth_gradient / (0.03 * l1_ratio)
    is_active = model.coef_ != 0
    assert is_active.any() and abs(subgradient).max() < 1 + 1e-5
    assert_allclose(subgradient[is_active], np.sign(model.coef_[is_active]), atol=1e-5)


@parametrize_entry
@pytest.mark.parametrize("method", ["auto", "shooting"])
def test_minimize_l1_matches_path(method, has_entry):
    X, y = make_data(n_times=20, has_entry=has_entry)
    path = sm.l1_path(X, y, "cox", 5, eps=0.1, standardize=False, tol=1e-8)
    assert not path.coefs[0].any() and not path.intercepts.any()
    result = sm.minimize_l1(losses.Cox(X, y), path.alphas[-1] * len(y), method=method)
    assert_allclose(result.x, path.coefs[-1], atol=1e-4)


@parametrize_entry
@given(n_times=st.sampled_from([None, 4]), seed=st.integers(0, 99))
def test_concordance_matches_count_of_pairs(has_entry, n_times, seed):
    (X, y), rng = make_data(50, 2, seed, n_times, has_entry), np.random.default_rng(seed)
    X, weights, strata = X.round(), rng.choice(3, 50), rng.choice(list("ab"), 50)
    model = L1Cox(0.01).fit(X, y)
    scores = model.predict(X)[:, None]

    is_tied_event = y.dead & (y.days == y.days[:, None])
    is_comparable = y.dead[:, None] & find_rows_at_risk(y, y.days) & ~is_tied_event
    pair_weights = is_comparable * (strata[:, None] == strata) * np.outer(weights, weights)
    expected = np.average((np.sign(scores - scores.T) + 1) / 2, weights=pair_weights)
    assert model.score(X, y, weights, strata=strata) == pytest.approx(expected)


@parametrize_entry
def test_survival_matches_breslow_in_each_stratum(has_entry):
    X, y = make_data(n_times=15, has_entry=has_entry)
    X, strata, times = X + 1e4, np.resize(["u", "v"], len(y)), [-1, 0, 3.5, 99]
    model = L1Cox(0.01).fit(X, y, strata=strata)
    risks = np.exp(model.predict(X) - model.predict(X).mean())
    is_same_stratum = strata == strata[:, None]
    jumps = is_same_stratum * y.dead / ((find_rows_at_risk(y, y.days) & is_same_stratum) @ risks)
    expected = np.exp(-risks[:, None] * (jumps @ (y.days[:, None] <= times)))

    assert_allclose(model.predict_survival_function(X, times=times, strata=strata), expected)
    function = model.predict_survival_function(X, strata=strata)[5]
    assert_allclose(function(times), expected[5])
    assert function(3.5) == pytest.approx(expected[5, 2])
    assert_allclose(function.y, model.predict_survival_function(X, True, strata=strata)[5])
    with pytest.raises(ValueError, match="stratum 'w'"):
        model.predict_survival_function(X[:1], strata=["w"])
    with pytest.raises(ValueError, match="fitted with strata"):
        model.predict_survival_function(X)


def test_survival_functions_take_memory_linear_in_rows():
    X, y = make_data(4000)
    model = L1Cox(0.01).fit(X, y)
    tracemalloc.start()
    probabilities = [function(1.0) for function in model.predict_survival_function(X)]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 500 * len(probabilities)


@parametrize_entry
def test_cross_validation_scores_likelihood_added_by_test_rows(has_entry):
    X, y = make_data(n_times=30, has_entry=has_entry)
    train, test = np.arange(90), np.arange(90, 120)
    model = L1Cox(0.05, tol=1e-8).fit(X[train], y[train])
    search = L1CoxCV([0.05], cv=[(train, test)], tol=1e-8)
    train_loss = compute_efron_loss(X[train], y[train], model.coef_)[0]
    added_loss = compute_efron_loss(X, y, model.coef_)[0] - train_loss
    assert search.fit(X, y).cv_scores_ == pytest.approx(-2 * added_loss / 30)
    search.set_params(scoring="concordance")
    assert search.fit(X, y).cv_scores_ == pytest.approx(model.score(X[test], y[test]))


def make_table(has_entry=False):
    X, y = make_data(300, has_entry=has_entry)
    frame = pd.DataFrame({"dose": X[:, 0], "sex": np.where(X[:, 1] > 1.3, "f", "m"), "z": X[:, 2]})
    return frame, pd.DataFrame(y)


def test_table_with_strata_is_fitted_searched_and_saved(tmp_path):
    frame, y = make_table()
    frame.loc[::9, "z"] = np.nan
    y = y.assign(dead=y.dead * 1, site=np.resize(list("pqr"), 300))
    model = L1CoxCV(20, rule="1se").fit(frame, y)
    assert next(iter(model.get_importances())) == "dose"
    assert cross_val_score(L1Cox(), frame, y, cv=3).min() > 0.65

    sm.save(model, tmp_path / "model.npz")
    loaded = sm.load(tmp_path / "model.npz")
    expected = model.predict_survival_function(frame, True, strata=y.site)
    assert_allclose(loaded.predict_survival_function(frame, True, strata=y.site), expected)
    expected = model.infer_coefficients(frame, y)["upper"]
    actual = loaded.infer_coefficients(frame, y[["dead", "days"]], strata=y.site)["upper"]
    assert_allclose(actual, expected)
    with pytest.raises(ValueError, match="fitted with strata"):
        loaded.infer_coefficients(frame, y[["dead", "days"]])


def test_splitting_rows_into_intervals_does_not_change_estimates():
    frame, y = make_table()
    split_times = y.days * np.random.default_rng(0).random(300)
    before = pd.DataFrame({"dead": False, "Start": 0.0, "stop": split_times})
    after = pd.DataFrame({"dead": y.dead, "Start": split_times, "stop": y.days})
    split_frame, split_y = pd.concat([frame, frame]), pd.concat([before, after])
    model, split_model = L1Cox(0).fit(frame, y), L1Cox(0).fit(split_frame, split_y)

    expected = model.predict_survival_function(frame, times=[0.2, 1])
    assert_allclose(split_model.predict_survival_function(frame, times=[0.2, 1]), expected, 1e-4)
    table = split_model.infer_coefficients(split_frame, split_y, groups=split_y.index)
    assert_allclose(table["std_error"], model.infer_coefficients(frame, y)["std_error"], 1e-5)


def test_dates_order_the_folds_only_if_named():
    frame, y = make_table()
    frame["last_seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * y.days, "D")
    automatic, shuffled, ordered = (
        L1CoxCV([0.1], time_column=time_column).fit(frame, y).cv_scores_
        for time_column in ("auto", None, "last_seen")
    )
    assert_allclose(automatic, shuffled)
    assert not np.allclose(automatic, ordered)


@parametrize_entry
def test_default_alpha_predicts_nearly_as_well_as_cross_validation(has_entry):
    X, y = make_data(200, 100, has_entry=has_entry)
    test_loss = losses.Cox(*make_data(2000, 100, seed=5, has_entry=has_entry))
    constant_loss = test_loss(np.zeros(100))[0]
    actual, expected = (
        constant_loss - test_loss(model.fit(X, y, groups=np.arange(200) // 2).coef_)[0]
        for model in (L1Cox(), L1CoxCV(15, eps=0.1))
    )
    assert actual > 0.8 * expected > 0


def test_strata_of_one_row_raise_or_warn():
    X, y = make_data()
    with pytest.raises(ValueError, match=r"120 of the 120 rows are alone.*'entry'"):
        L1Cox().fit(X, np.c_[y.dead, y.days, y.days / 2])
    with pytest.warns(UserWarning, match="80 of the 120 rows are alone"):
        L1Cox().fit(X, y, strata=np.arange(120).clip(max=80))


def test_column_that_orders_events_warns_of_no_optimum():
    _, y = make_data(30)
    with pytest.warns(ConvergenceWarning, match="no finite optimum"):
        L1Cox(0).fit(np.argsort(np.argsort(y.days))[:, None], y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2, 3], "event and then its time"),
        ([[2.5, 1], [1, 0], [3, 1]], "first field"),
        ([[1, 1], [1, np.nan], [0, 1]], "second field"),
        ([[0, 1], [0, 2], [0, 3]], "censored"),
        ([[1, 1, 0], [1, 2, np.nan], [0, 3, 0]], "strata has missing"),
        ([[1, 1], [1, 2]], "2 rows"),
        (pd.DataFrame({"e": 1, "t": [1, 2, 3], "entry": [0, 2, 0]}), "row 1 has entry=2"),
        (pd.DataFrame({"e": 1, "t": [1, 2, 3], "entry": [0, None, 0]}), "must be finite"),
    ],
)
def test_invalid_y_raises_value_error(y, message):
    with pytest.raises(ValueError, match=message):
        L1Cox().fit(np.eye(3), y)


@parametrize_entry
def test_unpenalized_fit_matches_statsmodels(has_entry):
    X, y = make_data(n_times=12, has_entry=has_entry)
    strata, offset = np.arange(120) % 3, np.cos(np.arange(120))
    # statsmodels counts a row as at risk at its entry time, and rejects negative times.
    entries = y.entry + 1.5 if has_entry else None
    reference = PHReg(y.days + 1.0, X, y.dead, entries, strata, offset, ties="efron").fit()
    model = L1Cox(0).fit(X, y, offset=offset, strata=strata)
    assert_allclose(model.coef_, reference.params, atol=1e-6)


def test_lasso_and_predictions_match_scikit_survival():
    linear_model = pytest.importorskip("sksurv.linear_model")
    X, y = make_data()
    reference = linear_model.CoxnetSurvivalAnalysis(alphas=[0.05], l1_ratio=1.0, tol=1e-14)
    model = L1Cox(0.05, standardize=False, tol=1e-8).fit(X, y)
    assert_allclose(model.coef_, reference.fit(X, y).coef_[:, 0], atol=1e-4)

    X, y = make_data(n_times=12)
    reference = linear_model.CoxPHSurvivalAnalysis(ties="efron").fit(X, y)
    model = L1Cox(0).fit(X, y)
    assert model.score(X, y) == pytest.approx(reference.score(X, y))
    expected = reference.predict_survival_function(X, return_array=True)
    assert_allclose(model.predict_survival_function(X, return_array=True), expected, atol=1e-6)


@pytest.mark.parametrize("groups", [np.arange(300), np.arange(300) % 40])
def test_hazard_ratio_errors_match_statsmodels(groups):
    frame, y = make_table()
    table = L1Cox(0).fit(frame, y).infer_coefficients(frame, y, groups=groups)
    design = np.column_stack([frame.dose, frame.z, frame.sex == "f"])
    reference = PHReg(y.days, design, y.dead, ties="efron").fit(groups=groups)

    assert table["term"].tolist() == ["dose", "z", "sex=f"]
    assert_allclose(table["estimate"], reference.params, atol=1e-6)
    assert_allclose(table["std_error"], reference.bse, rtol=1e-5)


@parametrize_entry
def test_errors_with_ties_and_weights_match_definition(has_entry):
    X, y = make_data(n_times=12, has_entry=has_entry)
    arguments = {
        "sample_weight": np.linspace(1, 3, 120),
        "offset": np.cos(np.arange(120)),
        "strata": np.arange(120) % 3,
    }
    table = L1Cox(0).fit(X, y, **arguments).infer_coefficients(X, y, **arguments)
    _, gradient, hessian, residuals = compute_efron_loss(
        X, y, table["estimate"], *arguments.values()
    )
    assert_allclose(gradient, 0, atol=1e-6)
    expected = np.linalg.norm(np.linalg.solve(hessian, residuals.T), axis=1)
    assert_allclose(table["std_error"], expected, rtol=1e-5)


def test_column_constant_within_strata_gets_nan():
    (X, y), strata = make_data(), np.arange(120) % 3
    X[:, 2] = strata / 7
    model = L1Cox(0.01).fit(X, y, strata=strata)
    with pytest.warns(UserWarning, match=r"\['x2'\]"):
        model.infer_coefficients(X, y, strata=strata)


def test_wide_intervals_have_nominal_coverage():
    is_covered, coefs = [], np.r_[1, -0.5, np.zeros(158)]
    for seed in range(20):
        X, y = make_data(150, 160, seed)
        table = L1Cox(0.1).fit(X, y).infer_coefficients(X, y)
        is_covered.append((table["lower"] <= coefs) & (coefs <= table["upper"]))
    assert 0.93 <= np.mean(is_covered) <= 0.97
