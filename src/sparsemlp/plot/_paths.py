"""Error and model size along a sequence of penalties."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sparsemlp._base.cross_validated import CrossValidated
from sparsemlp._linear.base import LinearModel
from sparsemlp._linear.path_result import L1Path
from sparsemlp._network.path_api import NetworkPath
from sparsemlp._selection.cross_validation import select_alpha_index
from sparsemlp._validation import Array
from sparsemlp.plot._arguments import unwrap_argument
from sparsemlp.plot._style import BLUE, GREY, LITERAL_TEXT, ORANGE, prepare_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The metric that cross-validation uses by default, for each loss.
_DEFAULT_METRIC_NAMES = {
    "squared": "mean squared error",
    "huber": "Huber loss",
    "poisson": "Poisson deviance",
    "gamma": "Gamma deviance",
    "tweedie": "Tweedie deviance",
    "quantile": "pinball loss",
    "squared_hinge": "squared hinge loss",
    "cox": "log partial likelihood",
}
_LEGEND_ABOVE: dict[str, Any] = {
    "frameon": False,
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1),
}


def path(networks: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Error and size along the result of `mlp_path` or `l1_path`, with its `best()` marked.

    Give held-out X and y to draw the error on them, instead of the path's own estimate.
    """
    description = "the result of mlp_path or l1_path"
    models = unwrap_argument("path", networks, (NetworkPath, L1Path), description)
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y, or neither.")
    best_model, is_linear = models.best(), isinstance(models, L1Path)
    is_along_units = not is_linear and models.along == "units"

    ax = prepare_axes(ax)
    if X is None:
        _draw_estimated_errors(ax, models)
    else:
        ax.plot(models.alphas, [1 - model.score(X, y) for model in models], ".-", color=BLUE)
        ax.set_ylabel(_name_test_error(best_model), color=BLUE)

    if is_along_units:
        sizes, best_size, size_label = models.n_units, np.sum(best_model.n_units_), "units"
    else:
        sizes = models.n_features if is_linear else models.n_inputs
        best_size, size_label = best_model.get_support().sum(), "columns"
    # The best model is not on the path if it was pruned from a larger network.
    best_indices = (index for index, model in enumerate(models) if model is best_model)
    best_alpha = models.alphas[next(best_indices, np.argmin(models.risks))]
    noun = size_label.removesuffix("s") if best_size == 1 else size_label
    ax.axvline(best_alpha, color=GREY, linestyle=":", label=f"best(): {best_size} {noun}")
    ax.legend(ncols=3, **_LEGEND_ABOVE)
    _draw_sizes(ax, models.alphas, sizes, size_label)
    format_alpha_axis(ax, models.alphas, "alpha" if is_along_units or is_linear else "input_alpha")
    return ax


def _draw_estimated_errors(ax: Axes, models: Any) -> None:
    is_linear = isinstance(models, L1Path)
    ax.plot(models.alphas, models.risks, ".-", color=BLUE, label="expected on new rows")
    if not is_linear:
        ax.plot(models.alphas, models.losses, "--", color=BLUE, label="training")
    # The estimate is unbounded where a model can fit every row.
    upper_limit = 2 * models.risks[0]
    if np.max(models.risks) > upper_limit > 0:
        ax.set_ylim(0, upper_limit)
    ax.set_ylabel("mean deviance" if is_linear else "mean loss", color=BLUE)


def _name_test_error(model: Any) -> str:
    if hasattr(model, "classes_"):
        return "error rate"
    return "1 - concordance" if model.loss == "cox" else "1 - R²"


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """A CV estimator's mean score at each alpha, with one standard error, and the models' sizes.

    Lines mark the best score, and the largest alpha that is within a standard error of it.
    """
    model = unwrap_argument("cv_curve", model, CrossValidated, "a fitted CV estimator")
    alphas = model.alphas_
    scores = model.cv_scores_[:, ~np.isnan(model.cv_scores_).all(axis=0)]
    means, n_folds = scores.mean(axis=1), scores.shape[1]
    with np.errstate(invalid="ignore"):
        errors = scores.std(axis=1) / np.sqrt(max(n_folds - 1, 1))

    ax = prepare_axes(ax)
    ax.fill_between(alphas, means - errors, means + errors, color=BLUE, alpha=0.2, linewidth=0)
    ax.plot(alphas, means, ".-", color=BLUE)
    for rule, name, style in [("best", "best", "--"), ("1se", "one standard error", ":")]:
        alpha = alphas[select_alpha_index(scores, rule)]
        suffix = " (chosen)" if rule == model.rule else ""
        ax.axvline(alpha, color=GREY, linestyle=style, label=f"{name}: {alpha:.3g}{suffix}")
    ax.set_ylabel(f"{_name_cv_score(model)}, over {n_folds} folds", color=BLUE, **LITERAL_TEXT)
    ax.legend(ncols=2, **_LEGEND_ABOVE)

    if model.cv_sizes_ is not None:
        size_label = "columns" if isinstance(model, LinearModel) else "units"
        _draw_sizes(ax, alphas, model.cv_sizes_.mean(axis=1), f"{size_label} in use")
    format_alpha_axis(ax, alphas)
    return ax


def _name_cv_score(model: Any) -> str:
    if isinstance(model.scoring, str):
        return model.scoring
    if model.scoring is not None:
        function = getattr(model.scoring, "_score_func", model.scoring)
        prefix = "minus " if getattr(model.scoring, "_sign", 1) < 0 else ""
        return prefix + getattr(function, "__name__", "score")

    name = _DEFAULT_METRIC_NAMES.get(model.loss, "log loss")
    is_network = not isinstance(model, LinearModel)
    if is_network and model.loss == "huber":
        name = "mean absolute error"
    elif is_network and model.loss == "squared" and hasattr(model, "classes_"):
        name = "Brier score"
    return name if model.loss == "cox" else f"minus {name}"


def _draw_sizes(ax: Axes, alphas: Array, sizes: Array, label: str) -> None:
    from matplotlib.ticker import MaxNLocator

    size_axes = ax.twinx()
    size_axes.step(alphas, sizes, ORANGE, where="mid", linewidth=1.2)
    size_axes.set_ylabel(label, color=ORANGE)
    size_axes.set_ylim(0, 1.05 * max(sizes.max(), 1))
    size_axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    size_axes.spines["top"].set_visible(False)


def format_alpha_axis(ax: Axes, alphas: Array, label: str = "alpha") -> None:
    """Penalties decrease from left to right, so that models grow in that direction."""
    from matplotlib.ticker import LogLocator

    positive_alphas = alphas[alphas > 0]
    if len(positive_alphas) == len(alphas):
        ax.set_xscale("log")
        # A range under two decades would have one tick, or minor ticks whose labels overlap.
        if alphas.max() < 100 * alphas.min():
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("")
    elif len(positive_alphas):
        ax.set_xscale("symlog", linthresh=positive_alphas.min())
    ax.xaxis.set_inverted(True)
    ax.set_xlabel(label)
