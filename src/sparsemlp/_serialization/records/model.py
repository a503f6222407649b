"""The records that describe a fitted model: its curves and its statistics.

`validate_*` checks a record by itself, and `check_*_match` checks it against its model.
"""

import numpy as np

from sparsemlp._data.encoder import Encoder
from sparsemlp._features.curves import Curves, get_run_indices
from sparsemlp._model.empirical_quantiles import NORMAL_SCORES
from sparsemlp._model.hurdle_gamma import HurdleGamma
from sparsemlp._model.leverage import Leverage
from sparsemlp._model.noise import Noise
from sparsemlp._model.noise_factors import PREDICTION_SOURCE
from sparsemlp._model.predictor import Predictor
from sparsemlp._model.statistics import Statistics
from sparsemlp._model.statistics_values import QUANTILE_PROBABILITIES, StatisticsValues
from sparsemlp._serialization.array_checks import (
    check_finite,
    check_indices,
    check_type,
    check_vector,
)
from sparsemlp._serialization.record_schema import Entries, RecordSchema, rename_keys


def validate_curves(curves: Curves) -> None:
    """The core reads these arrays without bounds checks."""
    check_type("The curves' n_numeric", curves.n_numeric, int)
    for name in ("sources", "sizes", "widths"):
        check_vector(f"The curves' {name}", getattr(curves, name), np.int64)
    for name in ("knots", "values"):
        check_vector(f"The curves' {name}", getattr(curves, name), np.float64)

    sources, sizes, widths = curves.sources, curves.sizes, curves.widths
    if not len(np.unique(sources)) == len(sources) == len(sizes) == len(widths):
        raise ValueError("The curves need a distinct source, a size and a width for each term.")
    if ((sizes < 2) | (sizes > len(curves.knots))).any():
        raise ValueError("The curves' sizes must be from 2 to the number of knots.")
    if ((widths < 1) | (widths > len(curves.values))).any():
        raise ValueError("The curves' widths must be from 1 to the number of values.")

    check_finite("The curves' knots", curves.knots, (int(sizes.sum()),))
    check_finite("The curves' values", curves.values, (int(sizes @ widths),))
    steps_within_terms = np.delete(np.diff(curves.knots), sizes.cumsum()[:-1] - 1)
    if (steps_within_terms <= 0).any():
        raise ValueError("The curves' knots must increase within each term.")


def check_curves_match(curves: Curves, encoder: Encoder) -> None:
    check_type("curves_", curves, Curves)
    n_numeric, n_levels = encoder.level_start, encoder.schema.n_levels
    sources, sizes = curves.sources, curves.sizes
    is_in_range = (sources >= 0) & (sources < n_numeric + len(n_levels))
    if curves.n_numeric != n_numeric or not is_in_range.all():
        raise ValueError("curves_ reads inputs that encoder_ does not have.")

    terms = np.flatnonzero(sources >= n_numeric)
    codes = [np.arange(-1, count) for count in n_levels[sources[terms] - n_numeric]]
    has_one_knot_per_code = sizes[terms].tolist() == list(map(len, codes))
    knots = curves.knots[get_run_indices(sizes, terms)]
    if not (has_one_knot_per_code and np.array_equal(knots, np.concatenate([[], *codes]))):
        raise ValueError("The knots of a categorical term in curves_ must be its level codes.")


def upgrade_curves_from_2(entries: Entries) -> Entries:
    return rename_keys(entries, n_numbers="n_numeric")


CURVES = RecordSchema(
    "Curves",
    Curves,
    {
        "n_numeric": "n_numeric",
        "sources": "sources",
        "sizes": "sizes",
        "widths": "widths",
        "knots": "knots",
        "values": "values",
    },
    validate_curves,
    {2: upgrade_curves_from_2},
)


def validate_leverage(leverage: Leverage) -> None:
    n_inputs, n_joint = np.size(leverage.mean), np.size(leverage.joint_indices)
    check_finite("The leverage's mean", leverage.mean, (n_inputs,))
    check_finite("The leverage's scales", leverage.scales, (n_inputs,))
    check_indices("The leverage's joint_indices", leverage.joint_indices, n_inputs)
    check_finite("The leverage's precision_root", leverage.precision_root, (n_joint, n_joint))


def upgrade_leverage_from_2(entries: Entries) -> Entries:
    return rename_keys(entries, joint="joint_indices", root="precision_root")


LEVERAGE = RecordSchema(
    "Leverage",
    Leverage,
    {
        "mean": "mean",
        "scales": "scales",
        "joint_indices": "joint_indices",
        "precision_root": "precision_root",
    },
    validate_leverage,
    {2: upgrade_leverage_from_2},
)


def validate_hurdle_gamma(reference: HurdleGamma) -> None:
    for name in ("mean_scale", "dispersion", "variance_power", "zero_power", "zero_scale"):
        check_finite(f"The reference distribution's {name}", getattr(reference, name), ())
    check_type("The reference distribution's is_count", reference.is_count, bool)


HURDLE_GAMMA = RecordSchema(
    "HurdleGamma",
    HurdleGamma,
    {
        "mean_scale": "mean_scale",
        "dispersion": "dispersion",
        "variance_power": "variance_power",
        "zero_power": "zero_power",
        "zero_scale": "zero_scale",
        "is_count": "is_count",
    },
    validate_hurdle_gamma,
)


def validate_noise(noise: Noise) -> None:
    for name in ("target_range", "prediction_range"):
        # A range may be infinite, but not NaN.
        bounds = np.nan_to_num(getattr(noise, name), nan=np.nan)
        check_finite(f"The noise's {name}", bounds, (2,))
    check_finite("The noise's origin", noise.origin, ())
    check_finite("The noise's power", noise.power, ())
    check_finite("The noise's forward_scale", noise.forward_scale, ())
    if noise.reference is not None:
        check_type("The noise's reference", noise.reference, HurdleGamma)

    n_groups = max(np.size(noise.centers), 1)
    check_finite("The noise's centers", noise.centers, (n_groups,))
    check_finite("The noise's group_stds", noise.group_stds, (n_groups,))
    check_finite("The noise's quantiles", noise.quantiles, (n_groups, len(NORMAL_SCORES)))
    for source, knots, values in noise.factors:
        check_type("A noise factor's source", source, int)
        n_knots = max(np.size(knots), 1)
        check_finite("A noise factor's knots", knots, (n_knots,))
        check_finite("A noise factor's values", values, (n_knots,))


def upgrade_noise_from_2(entries: Entries) -> Entries:
    entries = rename_keys(
        entries, ends="target_range", reach="prediction_range", deviations="group_stds"
    )
    return {**entries, "forward_scale": 1.0, "reference": None}


NOISE = RecordSchema(
    "Noise",
    Noise,
    {
        "target_range": "target_range",
        "prediction_range": "prediction_range",
        "origin": "origin",
        "power": "power",
        "factors": "factors",
        "centers": "centers",
        "quantiles": "quantiles",
        "group_stds": "group_stds",
        "forward_scale": "forward_scale",
        "reference": "reference",
    },
    validate_noise,
    {2: upgrade_noise_from_2},
)


def validate_statistics_values(values: StatisticsValues) -> None:
    check_type("The statistics' input_means", values.input_means, tuple)
    for means in values.input_means:
        check_finite("The statistics' input_means", means, (np.size(means),))
    check_type("The statistics' leverage", values.leverage, Leverage)
    check_finite("The statistics' row_leverage", values.row_leverage, ())

    quantile_shape = (np.size(values.quantile_columns), len(QUANTILE_PROBABILITIES))
    check_finite("The statistics' quantiles", values.quantiles, quantile_shape)
    check_type("The statistics' value_fractions", values.value_fractions, dict)
    for table in values.value_fractions.values():
        check_finite("The statistics' value_fractions", table, (2, max(np.size(table) // 2, 1)))
    if values.last_time is not None:
        check_finite("The statistics' last_time", values.last_time, ())

    check_type("The statistics' noises", values.noises, tuple)
    for noise in values.noises:
        check_type("Each of the statistics' noises", noise, Noise)
    if (tables := values.true_class_quantiles) is not None:
        check_finite("The statistics' true_class_quantiles", tables, (2, len(NORMAL_SCORES)))


STATISTICS_VALUES = RecordSchema(
    "StatisticsValues",
    StatisticsValues,
    {
        "input_means": "input_means",
        "leverage": "leverage",
        "row_leverage": "row_leverage",
        "score_noise": "score_noise",
        "score_std": "score_std",
        "quantile_columns": "quantile_columns",
        "quantiles": "quantiles",
        "value_fractions": "value_fractions",
        "last_time": "last_time",
        "noises": "noises",
        "true_class_quantiles": "true_class_quantiles",
    },
    validate_statistics_values,
)


def validate_statistics(statistics: Statistics) -> None:
    check_type("The statistics' values", statistics.values, StatisticsValues)


def check_statistics_match(
    statistics: Statistics, predictor: Predictor, is_regressor: bool
) -> None:
    check_type("statistics_", statistics, Statistics)
    values, encoder, n_outputs = statistics.values, predictor.encoder, predictor.n_outputs
    check_finite("The statistics' score_noise", values.score_noise, (n_outputs,))
    check_finite("The statistics' score_std", values.score_std, (n_outputs,))
    n_numeric = len(encoder.schema.numeric_indices)
    check_indices("The statistics' quantile_columns", values.quantile_columns, n_numeric)
    if len(values.input_means) != len(predictor.members):
        raise ValueError("statistics_ must have the input means of each member of the model.")

    n_noises = n_outputs if is_regressor else 0
    if len(values.noises) != n_noises:
        raise ValueError(f"statistics_ has {len(values.noises)} noises, not {n_noises}.")
    sources = [source for noise in values.noises for source, *_ in noise.factors]
    if not all(PREDICTION_SOURCE <= source < len(encoder.source_columns) for source in sources):
        raise ValueError("A noise factor in statistics_ reads an input that encoder_ lacks.")


def upgrade_statistics_from_2(entries: Entries) -> Entries:
    """Format 2 had one member, whose input means were those of the leverage."""
    check_type("The statistics' leverage", entries["leverage"], Leverage)
    entries = rename_keys(entries, score_spread="score_std", described="quantile_columns") | {
        "input_means": (entries["leverage"].mean,),
        "value_fractions": {},
        "last_time": None,
        "true_class_quantiles": None,
    }
    return {"values": STATISTICS_VALUES.build_record(entries, version=3)}


STATISTICS = RecordSchema(
    "Statistics",
    Statistics,
    {"values": "values"},
    validate_statistics,
    {2: upgrade_statistics_from_2},
)

SCHEMAS = (CURVES, LEVERAGE, HURDLE_GAMMA, NOISE, STATISTICS_VALUES, STATISTICS)
