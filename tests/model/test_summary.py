import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import sparsemlp as sm


def find_range(labels, value):
    """Return the index of the label, such as "<= 1" or "(1, 2]", whose range holds `value`."""
    upper_edges = [float(label.split()[-1].rstrip("]")) for label in labels[:-1]]
    return np.searchsorted(upper_edges, value)


def test_scorecard_points_equal_mean_effects_and_survive_saving(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(20, 70, 3000), "children": rng.integers(3, size=3000)})
    X["home"] = rng.choice(["rent", "own"], len(X))
    is_missing = rng.random(len(X)) < 0.1
    age_effects = np.where(is_missing, 2, ((X.age - 40) / 15) ** 2)
    y = 5 + age_effects + 0.5 * X.children + (X.home == "own")
    X.loc[is_missing, "age"] = np.nan
    model = sm.SparseMLPRegressor(max_units=0, random_state=0)
    model.fit(X, y + 0.1 * rng.normal(size=len(X)))

    scorecard = pd.DataFrame(model.summary())
    assert scorecard.column.unique().tolist() == ["(base)", "age", "home", "children"]
    points = scorecard.set_index(["column", "range"]).points
    base, age, home, children = (points.loc[name] for name in scorecard.column.unique())
    assert children.index.tolist() == ["0", "1", "2"] and len(age) == 9
    assert_allclose([*np.diff(children), home["own"] - home["rent"]], [0.5, 0.5, 1], atol=0.04)

    age_rows = np.where(is_missing, 8, find_range(age.index[:-1], X.age))
    totals = base.iloc[0] + age.to_numpy()[age_rows] + home[X.home].to_numpy()
    errors = y - totals - children.to_numpy()[X.children]
    assert errors.groupby(age_rows).mean().abs().max() < 0.06
    assert model.get_interactions(X) == {}
    sm.save(model, tmp_path / "model.npz")
    pd.testing.assert_frame_equal(
        pd.DataFrame(sm.load(tmp_path / "model.npz").summary()), scorecard
    )


def make_reviews():
    rng = np.random.default_rng(0)
    vocabulary = ["late", "great", *(f"word{letter * 2}" for letter in "abcdefghijklmnopqrstuvwx")]
    reviews = pd.Series([" ".join(rng.choice(vocabulary, 6)) for _ in range(1500)])
    X = pd.DataFrame({"review": reviews, "price": rng.normal(size=len(reviews))})
    y = 2 * reviews.str.contains("great") - 3 * reviews.str.contains("late") + 0.5 * X.price
    return X, y + 0.1 * rng.normal(size=len(X))


def test_text_column_is_one_column_and_lists_its_strongest_terms():
    X, y = make_reviews()
    model = sm.SparseMLPRegressor(text_features=["review"], random_state=0).fit(X, y)
    assert list(model.get_importances()) == ["review", "price"]
    explanation = model.explain(X[:20])
    totals = explanation.values.sum(axis=1) + explanation.base_values
    assert explanation.values.shape == explanation.display_data.shape == (20, 2)
    assert_allclose(totals, model.predict(X[:20]), atol=1e-6)
    assert model.summary()["direction"][0].startswith("-late, +great")
    assert np.isfinite(model.predict_interval(X[:20])).all()


def test_scorecard_has_points_for_terms():
    model = sm.SparseMLPRegressor(max_units=0, text_features=["review"], random_state=0)
    points = pd.DataFrame(model.fit(*make_reviews()).summary()).set_index("range").points
    assert_allclose(points[["late", "great"]], [-3, 2], atol=0.7)
