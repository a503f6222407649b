import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from sparsemlp import L1Classifier, L1Regressor, SparseMLPRegressor, plot
from tests.helpers.figures import get_drawn_texts
from tests.helpers.raw_table import CLASSES, TABLE, TARGET


def draw_panel(model, X, feature, **options):
    (panel,) = plot.effects(model, X, [feature], ax=Figure().subplots(), **options)
    return panel


def get_tick_names(panel):
    return [label.get_text().rsplit(" (", 1)[0] for label in panel.get_xticklabels()]


def get_histogram_heights(panel):
    return np.array([bar.vertices[:, 1].max() for bar in panel.collections[-1].get_paths()])


def compute_mean_prediction(model, X, **values):
    """Partial dependence by its definition."""
    predict = getattr(model, "predict_proba", model.predict)
    return predict(X.assign(**values)).mean(axis=0)


@pytest.fixture(scope="module")
def interacting():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "hour": rng.integers(24, size=400),
            "heat": rng.normal(size=400),
            "day": rng.choice(["_work", "$rest^_$", "feast"], 400),
            "rain": rng.random(400) < 0.3,
        }
    )
    y = np.sin(X.hour / 4) * (X.day == "_work") + X.heat * (X.hour / 12 + X.rain)
    return SparseMLPRegressor(random_state=0).fit(X, y), X


@pytest.mark.parametrize("rows", [None, TABLE], ids=["alone", "with X"])
def test_effects_of_a_linear_model_are_its_slopes_and_levels(rows):
    model, panels = L1Regressor(1e-4).fit(TABLE, TARGET), Figure().subplots(1, 3)
    assert list(plot.effects(model, rows, ["area", "zone", "sold"], ax=panels)) == list(panels)
    values, changes = panels[0].lines[1].get_data()
    assert_allclose(np.diff(changes), model.coef_[0] * np.diff(values), atol=1e-6)
    heights = [bar.get_height() for bar in panels[1].patches]
    assert_allclose(np.ptp(heights), 3, atol=0.2)
    assert any(text.startswith("$a_$ (") for text in get_drawn_texts(panels[1]))


def test_band_of_a_linear_effect_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 3)) @ [[1, 0.9, 0], [0, 0.4, 0], [0, 0, 1]]
    model = L1Regressor(0).fit(rows, rows.sum(axis=1) + 2 * rng.normal(size=400))
    (panel,) = plot.effects(model, features=[0], ax=Figure().subplots())
    values, changes = panel.lines[1].get_data()
    top = panel.collections[0].get_paths()[0].vertices[:, 1].max()
    error = 2 * np.sqrt(np.linalg.inv(np.cov(rows.T))[0, 0] / 400)
    assert_allclose(top - changes[-1], 1.645 * error * (values[-1] - rows[:, 0].mean()), rtol=0.1)


@pytest.mark.parametrize("with_rows", [False, True])
def test_count_column_is_evaluated_at_its_rare_values(with_rows):
    defaults = np.repeat([0, 1, 2, 3, 5, 99], [1900, 50, 20, 14, 10, 6])
    X = pd.DataFrame({"defaults": defaults})
    noise = np.random.default_rng(0).normal(size=len(X))
    model = SparseMLPRegressor(random_state=0).fit(X, np.minimum(defaults, 3) + noise / 10)
    panel = draw_panel(model, X if with_rows else None, "defaults")

    counts, changes = panel.lines[1].get_data()
    assert_array_equal(counts, [0, 1, 2, 3, 5])
    expected = model.predict(pd.DataFrame({"defaults": counts}))
    assert_allclose(changes - changes[0], expected - expected[0], atol=1e-9)
    assert panel.get_xlabel() == "0.3% of the values are beyond the axis"


@pytest.mark.parametrize(
    "values",
    [np.arange(7), np.arange(61), np.arange(50) / 50, pd.date_range("2024-01-01", periods=100)],
    ids=["7 integers", "61 integers", "fractions", "days"],
)
def test_equally_frequent_values_get_equal_bars(values):
    X = pd.DataFrame({"value": np.tile(values, 150)})
    model = L1Regressor(1e-3).fit(X, X["value"].rank())
    heights = get_histogram_heights(draw_panel(model, X, "value"))
    assert len(heights) >= 7
    assert_allclose(heights, heights[0])


@pytest.mark.parametrize("monotonic_cst", [None, {"size": 1}])
def test_ordered_category_keeps_its_order(monotonic_cst):
    sizes = ["small", "medium", "large", "huge"]
    codes = np.arange(80) % 4
    X = pd.DataFrame({"size": pd.Categorical.from_codes(codes, sizes, ordered=True)})
    model = L1Regressor(1e-3, monotonic_cst=monotonic_cst).fit(X, np.array([1, 0, 5, 2])[codes])
    assert get_tick_names(draw_panel(model, X, "size")) == sizes


def test_binary_column_is_two_points(interacting):
    model, X = interacting
    panel = draw_panel(model, X, "rain")
    points = panel.lines[1]
    assert points.get_linestyle() == "None" and get_tick_names(panel) == ["0", "1"]
    expected = [compute_mean_prediction(model, X, rain=rain) for rain in (False, True)]
    assert_allclose(points.get_ydata(), expected - model.predict(X).mean(), atol=1e-9)


def test_whiskers_of_a_rare_level_are_inside_the_axes():
    X = pd.DataFrame({"shop": np.repeat(["a", "b", "rare"], [200, 200, 2])})
    y = (X.shop == "a") + 5 * np.random.default_rng(0).normal(size=len(X))
    panel = draw_panel(L1Regressor(1e-5).fit(X, y), X, "shop")
    whisker_ends = np.array(panel.collections[0].get_segments())[:, :, 1]
    lower_limit, upper_limit = panel.get_ylim()
    assert np.ptp(whisker_ends) > 5
    assert lower_limit < whisker_ends.min() and whisker_ends.max() < upper_limit


def test_pair_of_numbers_is_a_heat_map_of_the_partial_dependence(interacting):
    model, X = interacting
    panel = draw_panel(model, X, ("hour", "heat"))
    grid = panel.collections[0].get_array()
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("hour", "heat")
    cell_corners = panel.collections[0].get_coordinates()
    hour, heat = cell_corners[4:6, 20:22].mean(axis=(0, 1))
    expected = compute_mean_prediction(model, X, hour=hour, heat=heat) - model.predict(X).mean()
    assert hour == 20
    assert_allclose(grid[4, 20], expected, atol=1e-9)


@pytest.mark.parametrize("pair", [("hour", "day"), ("day", "hour")])
def test_pair_with_a_category_has_a_curve_for_each_level(interacting, pair):
    model, X = interacting
    panel = draw_panel(model, X, pair)
    days = [text.get_text().rsplit(" (", 1)[0] for text in panel.get_legend().get_texts()]
    assert set(days) == set(X.day) and "day" in get_drawn_texts(panel)
    for day, line in zip(days, panel.lines[1:], strict=True):
        expected = compute_mean_prediction(model, X, day=day, hour=6) - model.predict(X).mean()
        assert_allclose(line.get_ydata()[6], expected, atol=1e-9)


@pytest.mark.parametrize(("y", "output"), [(TARGET > 10, True), (CLASSES, "middle")])
def test_probability_is_the_mean_of_predict_proba(y, output):
    model, X = L1Classifier(1e-3).fit(TABLE, y), TABLE[:200]
    panel = draw_panel(model, X, "area", probability=True, output=output)
    areas, probabilities = panel.lines[1].get_xydata()[::33].T
    index = list(model.classes_).index(output)
    expected = [compute_mean_prediction(model, X, area=area)[index] for area in areas]
    assert_allclose(probabilities, expected, atol=1e-9)
    assert panel.get_ylabel() == f"mean probability of {output}"


def test_invalid_option_raises_value_error(interacting):
    model, X = interacting
    with pytest.raises(ValueError, match="needs a classifier"):
        draw_panel(model, X, "hour", probability=True)
    with pytest.raises(ValueError, match="two different columns"):
        draw_panel(model, X, ("hour", "hour"))
    with pytest.raises(ValueError, match="output must be one of"):
        draw_panel(L1Classifier(1e-2).fit(TABLE, CLASSES), None, ("area", "zone"))
