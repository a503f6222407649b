"""Compiled losses of linear models, for `minimize_l1`.

Each is a weighted sum over the rows of X and adds no intercept: for one, give X a column of ones
and that coordinate a penalty of 0. `loss(x)` returns the value and the gradient, and
`loss.hess(x)` the Hessian. X is not copied where its layout allows, so do not change it while the
loss is in use. Calls to one loss are serialised by a lock, so give each thread its own.
"""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from sparsemlp import _families
from sparsemlp._core.matrix.storage import as_columns
from sparsemlp._core.objectives.cox import CoxObjective
from sparsemlp._core.objectives.linear import LinearObjective
from sparsemlp._data.shards import Rows
from sparsemlp._data.targets import read_offset
from sparsemlp._families import Family, survival
from sparsemlp._memory import check_linear_memory
from sparsemlp._parameters import check_boolean, check_delta, check_number
from sparsemlp._validation import (
    Array,
    Matrix,
    check_sparse_structure,
    check_unmasked,
    check_weights,
)

__all__ = [
    "CRF",
    "Cox",
    "Gamma",
    "Huber",
    "Logistic",
    "Poisson",
    "Probit",
    "Quantile",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "Tweedie",
]

# Quantile's automatic `delta`, as a fraction of the best constant's mean loss.
_AUTO_DELTA_FRACTION = 1e-4


def _validate_matrix(X: Any, name: str = "X", min_rows: int = 1) -> Matrix:
    check_sparse_structure(X, name)
    check_unmasked(name, X)
    return check_array(
        X,
        accept_sparse=("csc", "csr"),
        dtype=(np.float64, np.float32),
        ensure_min_samples=min_rows,
        input_name=name,
    )


def _validate_vector(y: ArrayLike, n_rows: int, dtype: Any = np.float64) -> Array:
    check_unmasked("y", y)
    values: Array = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"y has shape {values.shape}, but X has {n_rows} rows.")
    return values.ravel()


def _encode_signs(y: ArrayLike, n_rows: int) -> Array:
    labels = _validate_vector(y, n_rows, None)
    classes = np.unique(labels)
    if set(classes.tolist()) <= {-1, 1}:
        return labels.astype(np.float64)
    if classes.size != 2:
        raise ValueError(f"y must hold ±1, or exactly two labels; it has {classes.size}.")
    return np.where(labels == classes[1], 1.0, -1.0)


class _LockedObjective(LinearObjective):
    """The lock guards the working memory, which the core uses without the GIL."""

    _lock: threading.RLock

    def __call__(self, x: ArrayLike) -> tuple[float, Array]:
        """Return the value and the gradient at x."""
        with self._lock:
            return super().__call__(x)

    def hess(self, x: ArrayLike, variables: Array | None = None) -> Array:
        """Return the Hessian at x, or its block on these variables."""
        with self._lock:
            return super().hess(x, variables)


class _LinearLoss(_LockedObjective):
    _family: Family

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        X = _validate_matrix(X)
        targets, n_weighted_scores = self._encode_targets(y, X.shape[0])
        family = self._family
        check_linear_memory(X.shape, family.n_outputs)
        weights = check_weights(sample_weight, X.shape[0])
        offsets = read_offset(offset, X.shape[0], family.n_outputs)
        rows = Rows(X, targets, weights, offsets).drop_negligible_rows(weights.max())
        loss = family.build_loss(rows.y[None], rows.weights)
        super().__init__(as_columns(rows.X), loss, n_weighted_scores, rows.offsets)
        self._lock = threading.RLock()

    def _encode_targets(self, y: ArrayLike, n_rows: int) -> tuple[Array, int]:
        """Return the targets, and the number of a row's scores that have weights."""
        if self._family.classifies:
            return _encode_signs(y, n_rows), 1
        return self._family.check_targets(_validate_vector(y, n_rows)), 1


class Squared(_LinearLoss):
    """Σ ½ (f - y)², for the predictions f = X @ x + offset.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    sample_weight : array-like of shape (n_samples,), optional
        Multiplies each row's loss.
    offset : array-like of shape (n_samples,), optional
        A fixed term of each prediction.
    """

    _family = _families.Squared()


class Huber(_LinearLoss):
    """½ r² for residuals r up to `delta` in size, and `delta (|r| - delta / 2)` beyond.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Squared`.
    delta : float, default=1.0
        In the units of y.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        delta: float = 1.0,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        self._family = _families.Huber(delta=check_delta(delta))
        super().__init__(X, y, sample_weight=sample_weight, offset=offset)


class Poisson(_LinearLoss):
    """Σ exp(f) - y f, the negative log-likelihood of counts with mean exp(f), up to a constant.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Squared`. y must not be negative. The usual offset is the log of the exposure.
    """

    _family = _families.Poisson()


class Gamma(_LinearLoss):
    """Σ f + y exp(-f), half the Gamma deviance of amounts with mean exp(f), up to a constant.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Squared`. y must be positive.
    """

    _family = _families.Gamma()


class Tweedie(_LinearLoss):
    """Σ m^(2 - p) / (2 - p) + y m^(1 - p) / (p - 1) for the means m = exp(f) and the power p.

    That is half the Tweedie deviance, up to a constant.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Squared`. y must not be negative.
    power : float, default=1.5
        From 1, which gives `Poisson`, to 2, which gives `Gamma`.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        power: float = 1.5,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        self._family = _families.Tweedie.from_parameters({"power": power}, 1)
        super().__init__(X, y, sample_weight=sample_weight, offset=offset)


class Quantile(_LinearLoss):
    """Σ max(q r, (q - 1) r) for the residuals r = y - f and the quantile q, smoothed at r = 0.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Squared`.
    quantile : float, default=0.5
    delta : float or "auto", default="auto"
        A parabola replaces the loss for residuals up to this size, which changes each row's loss
        by at most `delta / 4`. "auto" is 1e-4 of the best constant's mean loss. A larger `delta`
        needs fewer steps. `L1Regressor` decreases it automatically.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        quantile: float = 0.5,
        delta: float | str = "auto",
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        check_number("delta", delta, auto=True)
        family = _families.Quantile.from_parameters({"quantile": quantile}, 1)
        self._family = replace(family, delta=1.0 if isinstance(delta, str) else check_delta(delta))
        super().__init__(X, y, sample_weight=sample_weight, offset=offset)
        if isinstance(delta, str):
            targets = self.loss.targets[0] - (0 if self.offsets is None else self.offsets[0])
            constant = np.full((1, len(targets)), np.quantile(targets, quantile))
            constant_loss = family.compute_deviances(targets, self.loss.weights, [constant])[0]
            self.loss.delta = _AUTO_DELTA_FRACTION * (constant_loss or 1)


class Cox(CoxObjective, _LockedObjective):
    """The negative log partial likelihood of the log hazards X @ x + offset, with Efron's ties.

    It keeps a copy of X in the order of the times.

    Parameters
    ----------
    X, y, sample_weight, offset, strata
        As in `L1Cox.fit`, but X holds numbers.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> None:
        X, family = _validate_matrix(X), survival.Cox()
        n_rows = X.shape[0]
        check_linear_memory(X.shape, 1)
        y = family.validate_y(survival.validate_survival_target(y, strata), n_rows, False)
        weights = check_weights(sample_weight, n_rows)
        offsets = read_offset(offset, n_rows, 1)

        rows = Rows(X, y, weights, offsets).drop_negligible_rows(weights.max())
        rows = rows.select_rows(family.get_row_order(rows.y))
        loss = family.build_loss(rows.y.T, rows.weights)
        super().__init__(as_columns(rows.X), loss, 1, rows.offsets)
        self._lock = threading.RLock()


class Logistic(_LinearLoss):
    """Σ log(1 + exp(-m)), for the margins m = y (X @ x + offset).

    Parameters
    ----------
    X, sample_weight, offset
        As for `Squared`.
    y : array-like of shape (n_samples,)
        ±1, or any two labels, of which the greater counts as +1.
    """

    _family = _families.Logistic()


class Probit(_LinearLoss):
    """Σ -log Φ(m), for the standard normal distribution function Φ.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Logistic`.
    """

    _family = _families.Probit()


class SquaredHinge(_LinearLoss):
    """Σ max(1 - m, 0)², the smooth support vector machine.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Logistic`.
    """

    _family = _families.SquaredHinge()


class Softmax(_LinearLoss):
    """The cross-entropy of the class scores X @ W.T + offset, with x = W.ravel().

    Parameters
    ----------
    X, sample_weight
        As for `Squared`.
    y : array-like of shape (n_samples,)
        Class labels.
    reference : bool, default=False
        W has a row per class, in sorted order. If True, the last class has no row and its weights
        are fixed at 0, as in Schmidt, Fung and Rosales (2007). The penalised optimum then depends
        on which class is last.
    offset : array-like of shape (n_samples, n_classes), optional

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    width : int
        The number of rows of W.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        reference: bool = False,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        check_boolean("reference", reference)
        self._reference = bool(reference)
        super().__init__(X, y, sample_weight=sample_weight, offset=offset)

    def _encode_targets(self, y: ArrayLike, n_rows: int) -> tuple[Array, int]:
        self.classes, codes = np.unique(_validate_vector(y, n_rows, None), return_inverse=True)
        if self.classes.size < 2:
            raise ValueError("y must hold at least two classes.")
        self._family = _families.Softmax(self.classes.size)
        return codes.astype(np.float64), self.classes.size - self._reference


class CRF(Logistic):
    """The negative log pseudo-likelihood of a binary conditional random field.

    With x = (w, v), node i has the margin m_i = y_i (w·X_i + Σ_j y_j v·E_ij + offset_i) over its
    neighbours j, and the loss is Σ log(1 + exp(-m_i)).

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `Logistic`, with a row per node.
    edges : array-like of int, of shape (n_edges, 2)
        The two nodes of each undirected edge, which is listed once.
    edge_features : {array-like, sparse matrix} of shape (n_edges, n_edge_features)
        E, which both nodes of an edge share.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        edges: ArrayLike,
        edge_features: Any,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        X, E = _validate_matrix(X), _validate_matrix(edge_features, "edge_features", min_rows=0)
        n_nodes, n_edges = X.shape[0], E.shape[0]
        signs, edge_nodes = _encode_signs(y, n_nodes), np.asarray(edges)
        if edge_nodes.shape != (n_edges, 2) or edge_nodes.dtype.kind not in "iu":
            raise ValueError(
                f"edges must be integers of shape {(n_edges, 2)}: a pair of nodes each."
            )
        if ((edge_nodes < 0) | (edge_nodes >= n_nodes)).any() or (
            edge_nodes[:, 0] == edge_nodes[:, 1]
        ).any():
            raise ValueError(f"Each edge must join two different nodes in [0, {n_nodes}).")

        # Entry (i, e) is the label of the node that edge e joins to node i.
        neighbor_signs = sparse.csc_array(
            (signs[edge_nodes[:, ::-1]].ravel(), edge_nodes.ravel(), 2 * np.arange(n_edges + 1)),
            shape=(n_nodes, n_edges),
        )
        blocks = [X, neighbor_signs @ E]
        if any(map(sparse.issparse, blocks)):
            rows = sparse.hstack([sparse.csc_array(block) for block in blocks], format="csc")
        else:
            rows = np.vstack([block.T for block in blocks]).T
        super().__init__(rows, signs, sample_weight=sample_weight, offset=offset)
