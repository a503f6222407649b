"""Predictors with random weights, and a forward pass written independently of the library's."""

import numpy as np
import pandas as pd
from scipy.special import expit

import sparsemlp as sm
from sparsemlp._features.curves import Curves, Term
from sparsemlp._model.layers import Layers

FUNCTIONS = {
    "tanh": np.tanh,
    "logistic": expit,
    "relu": lambda z: np.maximum(z, 0),
    "squareplus": lambda z: (z + np.sqrt(z * z + 1)) / 2,
}


def make_table(rng, row_count, numeric_count=4, level_counts=(3, 12)):
    """Return a frame, and an encoder that was fitted to it."""
    table = pd.DataFrame(rng.normal(size=(row_count, numeric_count))).add_prefix("x")
    for index, level_count in enumerate(level_counts):
        table[f"c{index}"] = [f"level{k}" for k in rng.integers(level_count, size=row_count)]
    return table, sm.L1Regressor(0.1).fit(table, table.x0).encoder_


def make_member(rng, encoder, widths, activation="squareplus", max_inputs=6, knot_seed=0):
    """Return `Layers` with curves on all but one random source. Equal seeds give equal knots."""
    knot_rng = np.random.default_rng(knot_seed)
    knots = [
        np.sort(knot_rng.normal(size=knot_rng.integers(2, 40))) for _ in range(encoder.level_start)
    ]
    knots += [np.arange(-1.0, level_count) for level_count in encoder.schema.n_levels]
    terms = [
        Term(k, knots[k], rng.normal(size=(len(knots[k]), rng.integers(1, max_inputs + 1))))
        for k in rng.permutation(len(knots))[1:]
    ]
    curves = Curves.from_terms(encoder.level_start, terms)
    sizes = [curves.n_inputs, *widths]
    coefs = [rng.normal(size=(n, width)) / (n + 1) ** 0.5 for n, width in zip(sizes, widths)]  # noqa: B905
    intercepts = [rng.normal(size=width) for width in widths]
    direct = rng.normal(size=(sizes[0], widths[-1])) if len(widths) > 1 else None
    return Layers(coefs, intercepts, curves, direct, activation)


def compute_reference_outputs(member, features):
    """Return the outputs of a `FeatureMatrix`, with a row for each output."""
    if member.curves is None:
        inputs = features.to_dense()
    else:
        inputs = np.column_stack(
            [
                np.interp(features.get_source_values(term.source), term.knots, curve)
                for term in member.curves.iter_terms()
                for curve in term.values.T
            ]
        )
    values = inputs @ member.coefs[0] + member.intercepts[0]
    for coef, intercept in zip(member.coefs[1:], member.intercepts[1:], strict=True):
        values = FUNCTIONS[member.activation](values) @ coef + intercept
    return (values if member.direct is None else values + inputs @ member.direct).T
