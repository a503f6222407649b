"""Values that too few of very many rows have for minibatches or validation to notice them."""

from dataclasses import replace

import numpy as np

from sparsemlp._features.terms import MAX_INDICATOR_LEVELS
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._network.validated.training_data import TrainingData

MAX_RARE_FRACTION = 1e-4


def use_additive_effects(
    blend: KnotNetwork, additive: KnotNetwork, data: TrainingData
) -> KnotNetwork:
    """Return the blend with the additive model's effects at the rare values of discrete terms."""
    basis = data.basis
    unit_effects, direct_effects = blend.unit_effects.copy(), blend.direct_effects.copy()
    for index, term in enumerate(basis.terms):
        is_discrete = not term.table_size and len(term.knots) - 2 <= MAX_INDICATOR_LEVELS
        if not is_discrete or data.term_directions[index]:
            continue
        counts = np.bincount(data.inputs.bins[index], minlength=len(term.knots))
        is_rare = (counts > 0) & (counts < MAX_RARE_FRACTION * data.row_count)
        rare = basis.starts[index] + np.flatnonzero(is_rare)
        common = basis.starts[index] + counts.argmax()
        differences = additive.direct_effects[rare] - additive.direct_effects[common]
        unit_effects[rare] = unit_effects[common]
        direct_effects[rare] = direct_effects[common] + differences
    return replace(blend, unit_effects=unit_effects, direct_effects=direct_effects)
