"""The penalty's blocks, in the layout that the core's `Screen` takes."""

from typing import NamedTuple

import numpy as np

from sparsemlp._data.encoder import Encoder
from sparsemlp._linear.settings import Settings
from sparsemlp._validation import Array

# A text term is penalised as if its mean square were this multiple of 1 / n_terms.
TERM_MEAN_SQUARE_MULTIPLIER = 25


class Layout(NamedTuple):
    """Block b holds the variables `order[starts[b]:starts[b + 1]]`."""

    order: Array
    starts: Array
    weights: Array  # of each block's norm
    ridges: Array  # of each variable's square, in `order`

    def select_blocks(self, variable_mask: Array) -> Layout:
        """Return the blocks that are unpenalised or have a variable in the mask."""
        block_sizes = np.diff(self.starts)
        has_variable = np.logical_or.reduceat(variable_mask[self.order], self.starts[:-1])
        block_mask = has_variable | (self.weights == 0)
        member_mask = np.repeat(block_mask, block_sizes)
        starts = np.append(0, block_sizes[block_mask].cumsum())
        return Layout(
            self.order[member_mask], starts, self.weights[block_mask], self.ridges[member_mask]
        )


def build_layout(settings: Settings, encoder: Encoder) -> Layout:
    """Return the blocks, intercepts first. Inputs of infinite penalty weight are in none.

    Variable k * n_columns + j is output k's coefficient of input j, and the intercept is the last
    column.
    """
    width, n_inputs = settings.family.n_coupled_outputs, encoder.n_inputs
    n_intercepts, n_columns = width * settings.fit_intercept, n_inputs + settings.fit_intercept
    inputs, input_weights = np.arange(n_inputs), settings.penalty_weights
    if input_weights is not None:
        input_weights = input_weights[encoder.columns]
        inputs = np.flatnonzero(np.isfinite(input_weights))

    # Filled in place: with many inputs, temporary arrays would be much of a fit's time.
    n_variables = n_intercepts + width * inputs.size
    order, ridges = np.empty(n_variables, np.intp), np.zeros(n_variables)
    if width == 1:
        order[:n_intercepts], order[n_intercepts:] = n_inputs, inputs
    else:
        output_starts = np.arange(width) * n_columns
        order[:n_intercepts] = output_starts[:n_intercepts] + n_inputs
        np.add(inputs[:, None], output_starts, out=order[n_intercepts:].reshape(-1, width))
    ridges[n_intercepts:] = 1 if input_weights is None else input_weights[inputs].repeat(width)

    layout = Layout(order, np.arange(n_variables + 1), ridges, ridges)
    if settings.groups is None and encoder.indicator_start == n_inputs:
        return layout
    return _group_variables(layout, inputs, settings, encoder)


def _group_variables(layout: Layout, inputs: Array, settings: Settings, encoder: Encoder) -> Layout:
    """Merge the single-variable blocks of `inputs`, and apply the weights of indicators.

    A category's levels are one block for each output. One of the user's groups holds its columns'
    inputs for every output, and its weight is the norm of theirs.
    """
    width = settings.family.n_coupled_outputs
    n_intercepts = width * settings.fit_intercept
    weight_fractions, ridge_factors = _compute_indicator_factors(encoder, settings.standardize)
    input_ridges = layout.ridges[n_intercepts:].reshape(-1, width)
    squared_weights = input_ridges**2 * weight_fractions[inputs, None]
    input_ridges *= ridge_factors[inputs, None]

    if settings.groups is None:
        is_level = inputs >= encoder.level_start
        terms = np.where(is_level, encoder.n_inputs + encoder.columns[inputs], inputs)
        labels, variables_per_label = terms[:, None] * width + np.arange(width), 1
    else:
        labels, variables_per_label = settings.groups[encoder.columns[inputs]], width
        squared_weights = squared_weights[:, 0]
    _, blocks, label_counts = np.unique(labels.ravel(), return_inverse=True, return_counts=True)

    label_order = np.argsort(blocks, kind="stable")
    indices = label_order[:, None] * variables_per_label + np.arange(variables_per_label)
    indices = np.append(np.arange(n_intercepts), n_intercepts + indices)
    block_ends = n_intercepts + variables_per_label * label_counts.cumsum()
    starts = np.append(np.arange(n_intercepts + 1), block_ends)
    norms = np.sqrt(np.bincount(blocks, squared_weights.ravel()))
    weights = np.append(np.zeros(n_intercepts), norms)
    return Layout(layout.order[indices], starts, weights, layout.ridges[indices])


def _compute_indicator_factors(encoder: Encoder, standardize: bool) -> tuple[Array, Array]:
    """Return each input's fraction of its block's squared weight, and the factor on its ridge.

    Standardising a rare indicator would almost remove its penalty. So a missing-value indicator is
    penalised as if it were 1 in half the rows, and a category as if its levels were equally common.
    All text terms get the penalty of a fairly frequent one.
    """
    weight_fractions, ridge_factors = np.ones((2, encoder.n_inputs))
    indicators = slice(encoder.indicator_start, encoder.term_start)
    levels = slice(encoder.level_start, None)
    n_levels = np.repeat(encoder.schema.n_levels, encoder.schema.n_levels)
    weight_fractions[levels] = 1 / n_levels
    if standardize:
        weight_fractions[indicators] = ridge_factors[indicators] = 1 / 4
        weight_fractions[levels] *= np.maximum(1 - 1 / n_levels, 1 / 4)
        ridge_factors[levels] = 1 / 2
        terms = slice(encoder.term_start, encoder.level_start)
        term_mean_square = min(TERM_MEAN_SQUARE_MULTIPLIER / max(encoder.n_terms, 1), 1 / 4)
        weight_fractions[terms] = ridge_factors[terms] = term_mean_square
    return weight_fractions, ridge_factors
