import itertools
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from sparsemlp import (
    L1Classifier,
    L1Regressor,
    L1RegressorCV,
    SparseMLPClassifier,
    SparseMLPRegressor,
    SparseMLPRegressorCV,
    compare_solvers,
    l1_path,
    losses,
    minimize_l1,
    mlp_path,
    plot,
)
from tests.helpers.figures import get_drawn_texts
from tests.helpers.network_reference import make_nonlinear_data
from tests.helpers.raw_table import TABLE, TARGET
from tests.helpers.saved_examples import MIXED_TABLE, get_fitted_example

NAMES = ["$ per $^_", "_hidden", r"a_b\c", "noise"]
X, y = make_nonlinear_data()
FRAME = pd.DataFrame(X, columns=NAMES)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_network_names_the_inputs_in_use(ax):
    model = SparseMLPRegressor(input_alpha="auto", curves=False, random_state=0).fit(FRAME, y)
    assert plot.network(model, ax=ax) is ax
    assert get_drawn_texts(ax) & set(NAMES) == set(NAMES[:3])
    assert {"positive weight", "negative weight"} <= get_drawn_texts(ax)
    assert len(ax.collections[1].get_segments()) == model.n_units_


def test_network_draws_few_edges_of_a_wide_table(ax):
    wide = np.random.default_rng(0).normal(size=(600, 60))
    model = SparseMLPRegressor(1e-4, max_units=12, tol=0.1, random_state=0)
    plot.network(model.fit(wide, np.sin(wide).sum(axis=1)), ax=ax)
    assert model.n_units_ > 4 and 15 <= len(ax.collections[0].get_segments()) <= 55
    assert "direct path" in get_drawn_texts(ax)


@pytest.mark.parametrize("params", [{"alpha": 9}, {"max_units": (6, 6)}], ids=str)
def test_network_draws_empty_and_deep_classifiers(ax, params):
    labels = np.array(["$a_$", "b", "c"])[np.digitize(y, [-0.5, 0.5])]
    plot.network(SparseMLPClassifier(random_state=0, **params).fit(X, labels), max_inputs=2, ax=ax)
    assert {"$a_$", "b", "c"} <= get_drawn_texts(ax)


def test_path_shows_error_and_size(ax):
    networks = mlp_path(X, y, alphas=5, curves=False, random_state=0)
    assert plot.path(networks, ax=ax) is ax
    assert_allclose(ax.lines[1].get_ydata(), networks.losses)
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), networks.n_units)
    expected_label = f"best(): {networks.best().n_units_} unit"
    assert expected_label in {text.removesuffix("s") for text in get_drawn_texts(ax)}
    held_out = plot.path(networks, X, y, ax=Figure().subplots())
    assert_allclose(held_out.lines[0].get_ydata(), 2 * networks.losses, rtol=1e-4)


@pytest.mark.parametrize(
    "model", [SparseMLPRegressorCV(alphas=4, random_state=0), L1RegressorCV(alphas=[1, 0.1, 0])]
)
def test_cv_curve_marks_the_selected_alpha(ax, model):
    assert plot.cv_curve(model.fit(X, y), ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata(), model.cv_scores_.mean(axis=1))
    texts = get_drawn_texts(ax)
    assert {f"best: {model.alpha_:.3g} (chosen)", "minus mean squared error, over 5 folds"} <= texts
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), model.cv_sizes_.mean(axis=1))
    assert model.cv_sizes_[0].max() < model.cv_sizes_[-1].min()
    assert f"one standard error: {model.set_params(rule='1se').fit(X, y).alpha_:.3g}" in texts


def test_coefficients_names_the_first_to_enter_whatever_their_units(ax):
    path = l1_path(FRAME * [1e4, 1e3, 1, 1e-3], X @ [4, 3, 2, 1])
    assert plot.coefficients(path, n_labels=2, ax=ax) is ax
    assert_allclose(ax.lines[-1].get_ydata()[-1], 4 * X[:, 0].std(), rtol=0.01)
    assert get_drawn_texts(ax) & set(NAMES) == set(NAMES[:2]) and len(ax.lines) == 4
    classes = l1_path(FRAME, np.digitize(y, [-0.5, 0.5]), loss="logistic", alphas=5)
    texts = get_drawn_texts(plot.coefficients(classes, ax=ax))
    assert {f"{NAMES[0]} (0)", f"{NAMES[0]} (2)"} & texts
    with pytest.raises(ValueError, match="feature_names has 1 entries"):
        plot.coefficients(classes, feature_names=["a"], ax=ax)


def test_linear_path_marks_its_best_alpha_and_linear_model_gets_bars(ax):
    path = l1_path(FRAME, X @ [4, 3, 0, 0] + y)
    assert_allclose(plot.path(path, ax=ax).lines[1].get_xdata(), path.best().alpha_)
    bars = plot.coefficients(path[-1], n_labels=1, ax=Figure().subplots()).patches
    assert_allclose([bar.get_width() for bar in bars], path.coefs[-1, 0] * X[:, 0].std())


def test_wrong_argument_raises_type_error_that_suggests_a_plot(ax):
    linear, path = L1Regressor().fit(X, y), l1_path(X, y, alphas=3)
    for function, argument, suggestion in [
        (plot.network, linear, "plot.coefficients"),
        (plot.convergence, linear, "plot.coefficients"),
        (plot.cv_curve, path, "plot.path"),
        (plot.importances, path, r"best\(\)"),
        (plot.path, L1RegressorCV(3).fit(X, y), "plot.cv_curve"),
        (plot.effects, minimize_l1(losses.Logistic(X, y > 0), 1.0), "plot.convergence"),
    ]:
        with pytest.raises(TypeError, match=suggestion):
            function(argument, ax=ax)
    with pytest.raises(NotFittedError):
        plot.importances(L1Regressor(), ax=ax)


def test_importances_are_bars_from_the_largest_down(ax):
    model = L1Regressor().fit(FRAME, X @ [1, 4, 0, 2])
    plot.importances(make_pipeline(model), max_features=2, ax=ax)
    assert_allclose([bar.get_width() for bar in ax.patches], model.feature_importances_[[1, 3]])
    assert get_drawn_texts(ax) & set(NAMES) == {NAMES[1], NAMES[3]}


def test_explanation_leads_from_the_base_value_to_the_prediction(ax):
    model = SparseMLPRegressor(random_state=0).fit(TABLE, TARGET)
    plot.explanation(model, TABLE, 7, max_features=2, ax=ax)
    last = ax.patches[-1]
    assert_allclose(last.get_x() + last.get_width(), model.predict(TABLE)[7])
    from_result = plot.explanation(model.explain(TABLE), row=7, ax=Figure().subplots())
    assert f"zone = {TABLE.zone[7]}" in get_drawn_texts(from_result)
    with pytest.raises(ValueError, match="row must be the position"):
        plot.explanation(model, TABLE, len(TABLE), ax=ax)


def test_explanation_gives_probabilities_and_no_line_crosses_a_label(ax):
    model = L1Classifier(1e-3).fit(TABLE, TARGET > 9)
    plot.explanation(model, TABLE, 3, ax=ax)
    ax.figure.draw_without_rendering()
    percent = re.search(r"probability (.*)%", ax.get_yticklabels()[-1].get_text())[1]
    assert_allclose(float(percent), 100 * model.predict_proba(TABLE)[3, 1], rtol=0.05)

    (connectors,) = ax.collections
    assert len(ax.texts) >= 4 and all(line.get_linestyle() == "None" for line in ax.lines)
    for label, connector in itertools.product(ax.texts, connectors.get_paths()):
        in_pixels = connector.transformed(ax.transData)
        assert not in_pixels.intersects_bbox(label.get_window_extent(), filled=False)


def test_convergence_accepts_each_type_of_result(ax):
    loss = losses.Logistic(X, y > 0)
    result = minimize_l1(loss, 1.0)
    for results in [
        result,
        SparseMLPRegressor().fit(X, y),
        compare_solvers(loss, 1.0, methods=["sqp", "em"]),
        {NAMES[0]: result, NAMES[1]: result},
    ]:
        assert plot.convergence(results, ax=ax) is ax
    assert len(ax.lines) == 6 and set(NAMES[:2]) <= get_drawn_texts(ax)


def test_importing_the_package_does_not_import_matplotlib():
    code = "import sys, sparsemlp; sparsemlp.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("name", ["L1Regressor-mixed", "SparseMLPRegressor-mixed"])
def test_plots_of_a_table_with_free_text(name):
    model = get_fitted_example(name)
    assert "notes" in get_drawn_texts(plot.importances(model, ax=Figure().subplots()))
    assert "notes" in get_drawn_texts(plot.explanation(model, MIXED_TABLE, ax=Figure().subplots()))
    panels = plot.effects(model, MIXED_TABLE, ax=Figure().subplots(1, 5))
    assert {"zone", "size", "amount"} <= {panel.get_title() for panel in panels} - {"notes"}
    with pytest.raises(ValueError, match="'notes', which is free text"):
        plot.effects(model, MIXED_TABLE, ["notes"], ax=panels)
    if not isinstance(model, L1Regressor):
        assert "notes" in get_drawn_texts(plot.network(model, ax=Figure().subplots()))
