"""From a network that is given by knot to curves and layers."""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpstrf

from sparsemlp._features.curves import Curves, Term
from sparsemlp._model.layers import Layers
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._network.validated.time_term import extend_time_term
from sparsemlp._network.validated.training_data import TrainingData
from sparsemlp._validation import Array


def convert_to_layers(
    network: KnotNetwork,
    data: TrainingData,
    activation: str,
    depth: int = 1,
    max_error: float = 0.0,
    rows: Array | None = None,
) -> Layers:
    """Return the layers, on as few curves as reproduce each term's effects.

    An additive model gets `depth` empty hidden layers. It was fitted to `rows`, or the final rows.
    The scores change by a mean square of about `max_error` at most.
    """
    basis, width = data.basis, network.unit_effects.shape[1]
    effects = np.hstack([network.unit_effects, network.direct_effects])
    importances = _estimate_importances(network)
    tolerance = max_error / max(len(basis.terms), 1)

    terms, weights = [], []
    for index, (start, stop) in enumerate(pairwise(basis.starts.tolist())):
        term, values = basis.terms[index], effects[start:stop]
        knots, fractions = term.knots, term.row_fractions
        if data.term_directions[index]:
            # The sums themselves are the curves, so that no approximation can break a constraint.
            used = np.flatnonzero(values.any(axis=0))
            functions, loadings = values[:, used], np.eye(len(importances))[used]
        else:
            if index == data.time_term:
                fitted_rows = data.final_rows if rows is None else rows
                knots, fractions, values = extend_time_term(
                    network, data, activation, fitted_rows, importances
                )
            functions, loadings = _factorize(values, fractions, importances, tolerance)
        if len(loadings):
            terms.append(Term(term.source, knots, functions))
            weights.append(loadings)

    sparse_weights = effects[basis.starts[-1] :]
    used = np.flatnonzero(sparse_weights.any(axis=1))
    curves = Curves.from_terms(basis.n_numeric, terms)
    if used.size:
        curves = curves.concatenate_with(basis.sparse_lines.select_inputs(used))
    first = np.vstack([*weights, sparse_weights[used]])

    biases, later = network.biases, network.weights
    if not biases:
        biases = [np.zeros(0)] * depth
        later = [np.zeros((0, 0))] * (depth - 1) + [np.zeros((0, len(network.intercepts)))]
    coefs = [np.ascontiguousarray(first[:, :width]), *later]
    direct = np.ascontiguousarray(first[:, width:])
    return Layers(coefs, [*biases, network.intercepts], curves, direct, activation)


def _estimate_importances(network: KnotNetwork) -> Array:
    """Return about how much a change of each first-layer sum, and then of each score, matters."""
    output_weights = np.ones(len(network.intercepts))
    squares = output_weights
    for weights in reversed(network.weights):
        squares = np.square(weights) @ squares
    units = np.sqrt(squares) if network.weights else np.zeros(0)
    return np.append(np.maximum(units, 1e-9 * units.max(initial=1e-30)), output_weights)


def _factorize(
    values: Array, row_fractions: Array, importances: Array, tolerance: float
) -> tuple[Array, Array]:
    """Return orthonormal curves and their weights, by a pivoted Cholesky factorization.

    Their product differs from `values` by an importance-weighted mean square of about `tolerance`.
    """
    # Half of the weight is spread evenly, so that rare values and levels keep their effects.
    roots = np.sqrt((row_fractions + 1 / len(values)) / 2)[:, None]
    scaled = values * importances
    weighted = scaled * roots
    gram = weighted.T @ weighted
    largest = gram.diagonal().max()
    threshold = max(tolerance / len(gram), 1e-13 * largest)
    if not largest > threshold:
        return values[:, :0], np.zeros((0, len(gram)))

    factor, pivots, rank, _ = dpstrf(gram, tol=threshold)
    factor, pivots = factor[:rank] * _get_upper_mask(len(gram))[:rank], pivots - 1
    curves = dtrsm(1.0, factor[:, :rank], scaled[:, pivots[:rank]], side=1)
    loadings = np.empty_like(factor)
    loadings[:, pivots] = factor
    return curves, loadings / importances


@lru_cache(maxsize=1)
def _get_upper_mask(size: int) -> Array:
    return np.tri(size, dtype=bool).T
