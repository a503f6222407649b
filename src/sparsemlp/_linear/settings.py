"""The validated parameters that define a linear problem, apart from alpha."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparsemlp._data.column_parameters import expand_per_column, parse_feature_groups
from sparsemlp._data.dataset import Dataset
from sparsemlp._data.schema import Schema
from sparsemlp._families import Family, build_family
from sparsemlp._features.target_scaling import TargetScaling
from sparsemlp._linear.constraints import validate_constraints
from sparsemlp._minimize.registry import METHODS, METHODS_WITH_BOUNDS
from sparsemlp._parameters import check_boolean, check_count, check_number, check_option
from sparsemlp._validation import Array


class Settings(NamedTuple):
    """The arrays have an entry for each of the user's columns."""

    family: Family
    l1_ratio: float = 1.0
    penalty_weights: Array | None = None
    groups: Array | None = None
    bounds: Array | None = None  # the lower and the upper bounds, as two rows
    positive: bool = False  # which `bounds` include, except for missing-value indicators
    fit_intercept: bool = True
    standardize: bool = True
    solver: str = "auto"
    tol: float = 1e-4
    max_iter: int | None = None
    refit: bool = False
    target_scaling: TargetScaling | None = None  # if several targets are standardised


def validate_settings(
    parameters: Mapping[str, Any], family_class: type[Family], data: Dataset
) -> Settings:
    """Return the settings of an estimator with these parameters."""
    solver, fit_intercept = parameters.get("solver", "auto"), parameters.get("fit_intercept", True)
    check_option("solver", solver, METHODS)
    check_number("l1_ratio", parameters["l1_ratio"], 1)
    check_number("tol", parameters["tol"])
    check_boolean("fit_intercept", fit_intercept)
    check_boolean("standardize", parameters["standardize"])
    check_boolean("refit", parameters["refit"])
    if parameters["max_iter"] is not None:
        check_count("max_iter", parameters["max_iter"])

    schema, groups = data.encoder.schema, parameters["groups"]
    penalty_weights = _validate_penalty_weights(parameters["penalty_weights"], schema)
    groups = None if groups is None else parse_feature_groups(groups, schema)
    bounds = validate_constraints(parameters, data, penalty_weights, groups)

    family = build_family(family_class, parameters, data)
    if groups is not None and data.n_outputs > 1 and (data.classes is None or data.multilabel):
        family = replace(family, joint=True)
    settings = Settings(
        family,
        float(parameters["l1_ratio"]),
        penalty_weights,
        groups,
        bounds,
        bool(parameters["positive"]),
        bool(fit_intercept),
        bool(parameters["standardize"]),
        solver,
        float(parameters["tol"]),
        parameters["max_iter"],
        bool(parameters["refit"]),
    )
    if solver != "auto":
        _check_solver_support(settings, parameters["loss"], data)
    return resolve_target_scaling(settings, data)


def _check_solver_support(settings: Settings, loss: str, data: Dataset) -> None:
    schema = data.encoder.schema
    if settings.groups is not None:
        unsupported = "groups"
    elif settings.family.is_smoothed:
        unsupported = f"loss={loss!r}"
    elif schema.categorical_indices:
        label = schema.get_label(schema.categorical_indices[0])
        unsupported = f"the categories in column {label!r}"
    elif settings.bounds is not None and settings.solver not in METHODS_WITH_BOUNDS:
        unsupported = "positive=True, bounds or monotonic_cst"
    else:
        return
    raise ValueError(f"solver={settings.solver!r} cannot handle {unsupported}; solver='auto' can.")


def resolve_target_scaling(settings: Settings, data: Dataset) -> Settings:
    """Return the settings with an automatic `delta`, and the scaling of several targets."""
    family, bounds = settings.family, settings.bounds
    should_scale = (
        data.n_outputs > 1
        and not family.classifies
        and settings.standardize
        # Under a log link, only an intercept can absorb a target's scale.
        and (settings.fit_intercept or not family.has_log_link)
        # A non-zero bound that applies to all targets implies that they have the same scale.
        and (bounds is None or not bounds[np.isfinite(bounds)].any())
    )
    if not should_scale and family.delta is not None:
        return settings

    shards = data.drop_zero_weight_rows().shards
    scaling = TargetScaling.from_shards(shards, family, should_scale, center=False)
    return settings._replace(
        family=scaling.family, target_scaling=scaling if should_scale else None
    )


def _validate_penalty_weights(penalty_weights: Any, schema: Schema) -> Array | None:
    if penalty_weights is None:
        return None
    per_column = expand_per_column("penalty_weights", penalty_weights, schema, 1.0)
    try:
        weights = np.array(per_column, np.float64)
    except TypeError, ValueError:
        raise ValueError(f"penalty_weights must be numbers; got {penalty_weights!r}.") from None
    if weights.shape != (schema.n_columns,):
        raise ValueError(
            f"penalty_weights has shape {weights.shape}, but X has {schema.n_columns} features."
        )
    if not (weights >= 0).all():
        raise ValueError("penalty_weights must not be negative or NaN; 0 and infinity are allowed.")
    return weights
