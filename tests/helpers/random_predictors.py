"""Estimators with random weights, for shapes and activations that no quick fit gives."""

import numpy as np

import sparsemlp as sm
from sparsemlp._base.regressor import Regressor
from sparsemlp._features.curves import Curves, Term
from sparsemlp._model.layers import Layers
from sparsemlp._model.predictor import Predictor


class RandomEnsemble(Regressor):
    """Takes its encoder from `fit`. Each of `member_shapes` is an activation and hidden widths."""

    member_shapes = (
        ("squareplus", (5, 4)),
        ("tanh", (6,)),
        ("logistic", (3,)),
        ("relu", (4, 0)),
        ("tanh", ()),
    )
    n_knots = 7
    inputs_per_source = 3

    loss = "squared"
    n_jobs = None

    def __init__(self, categorical_features=None):
        self.categorical_features = categorical_features

    def fit(self, X, y):
        options = {"categorical_features": self.categorical_features}
        self.encoder_ = sm.L1Regressor(1e-2, **options).fit(X, y).encoder_
        self.n_features_in_, self.n_outputs_ = X.shape[1], np.size(y[0])
        self.uses_offset_, self.statistics_ = False, None
        return self

    def _build_predictor(self):
        rng, n_outputs = np.random.default_rng(0), self.n_outputs_
        members = [self._make_member(rng, *shape, n_outputs) for shape in self.member_shapes]
        return Predictor(self.encoder_, members, rng.random((len(members), n_outputs)))

    def _get_input_means(self, predictor):
        return [np.linspace(-0.5, 0.5, len(member.used_inputs)) for member in predictor.members]

    def _make_member(self, rng, activation, hidden_widths, n_outputs):
        encoder = self.encoder_
        knots = [
            encoder.mean[source] + encoder.std[source] * np.sort(rng.normal(size=self.n_knots))
            for source in range(encoder.level_start)
        ]
        knots += [np.arange(-1.0, n_levels) for n_levels in encoder.schema.n_levels]
        terms = [
            Term(source, points, rng.normal(size=(len(points), self.inputs_per_source)))
            for source, points in enumerate(knots)
        ]
        curves = Curves.from_terms(encoder.level_start, terms)

        widths = [*hidden_widths, n_outputs]
        shapes = zip([curves.n_inputs, *hidden_widths], widths, strict=True)
        coefs = [rng.normal(size=shape) / np.sqrt(shape[0] + 1) for shape in shapes]
        intercepts = [rng.normal(size=width) for width in widths]
        direct = rng.normal(size=(curves.n_inputs, n_outputs)) if hidden_widths else None
        # Some inputs are unused.
        for weights in (coefs[0], direct) if hidden_widths else coefs:
            weights[1::5] = 0
        return Layers(coefs, intercepts, curves, direct, activation)
