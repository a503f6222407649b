"""The default fit: validate and blend each target's candidates, and prune the result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._data.shards import Rows
from sparsemlp._families import Family
from sparsemlp._features.curves import Curves, Term
from sparsemlp._features.input_basis import NetworkInputs
from sparsemlp._model.layers import Layers
from sparsemlp._network.distinct_rows import gather_distinct_rows
from sparsemlp._network.limits import SAMPLE_ROWS
from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.validated.config import ValidatedOptions
from sparsemlp._network.validated.conversion import convert_to_layers
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._network.validated.mixed_rows import draw_mixed_rows
from sparsemlp._network.validated.problem import iter_problems
from sparsemlp._network.validated.pruning import Pruned, UnitPruner
from sparsemlp._network.validated.results import ValidatedFits
from sparsemlp._network.validated.rounds import build_schedule
from sparsemlp._network.validated.target_fit import TargetFit, fit_target
from sparsemlp._network.validated.training_data import (
    build_basis,
    halve_members,
    prepare_training_data,
)
from sparsemlp._validation import Array

# For the pruning tolerance, the loss counts as at most this multiple of the gain over a constant.
MAX_LOSS_PER_GAIN = 6


class PrunedNetwork(NamedTuple):
    layers: Layers  # for encoded X and the user's y
    alpha: float
    excess_loss: float  # the estimated increase of the out-of-fold loss that pruning causes


@dataclass(frozen=True, eq=False)
class ValidatedNetwork(ValidatedFits):
    """A trained network before pruning. It holds the training rows."""

    seed: int

    @property
    def max_alpha(self) -> float:
        """The least `alpha` that removes every unit."""
        return max((pruner.max_alpha for pruner in self._pruners if pruner), default=0.0)

    def prune(
        self, alpha: float | None = None, l1_ratio: float = 1.0, max_units: int | None = None
    ) -> PrunedNetwork:
        """Return the network at this penalty, or at the largest that is within noise of none."""
        max_units = self.options.max_units[-1] if max_units is None else max_units
        results = []
        for fit, network, pruner in zip(self.fits, self._networks, self._pruners, strict=True):
            if pruner is None:
                results.append(Pruned(network, alpha or 0.0, 0.0, np.zeros(0, np.intp)))
            elif alpha is None:
                max_excess = self._compute_max_excess(fit) if l1_ratio > 0 else -1.0
                results.append(pruner.prune(max_excess=max_excess, max_units=max_units))
            else:
                results.append(pruner.prune(alpha, l1_ratio, max_units=max_units))

        network = self.join_targets([result.network for result in results])
        excess_loss = sum(result.excess_loss for result in results)
        alphas = [result.alpha for result in results if result.alpha > 0]
        if network.widths and network.widths[-1] > max_units:
            shared = self._share_units(network, results, max_units)
            network, alphas = shared.network, [shared.alpha]
            excess_loss += shared.excess_loss
        (layers,) = self.calibrate([(self._convert(network), 1.0)])
        return PrunedNetwork(layers, min(alphas, default=alpha or 0.0), excess_loss)

    def compute_training_loss(self, layers: Layers) -> float:
        """Return the mean loss on the training rows, in the units of `validation_loss`."""
        scores = layers.compute_outputs(self.data.rows.X)[0]
        by_target = np.split(scores, len(self.fits))
        pairs = zip(self.fits, by_target, strict=True)
        return sum(fit.problem.compute_training_loss(own) for fit, own in pairs)

    def iter_fold_models(self) -> Iterator[tuple[Layers, Rows]]:
        """Yield each fold's unpruned model, and the encoded rows that it never saw."""
        for fold, (_, validation) in enumerate(self.data.splits):
            network = self.join_targets([fit.build_network(fold) for fit in self.fits])
            yield self._convert(network), self.data.rows.select_rows(validation)

    def _convert(self, network: KnotNetwork) -> Layers:
        """The curves may add as much to the loss as pruning does."""
        max_error = min(
            self._compute_max_excess(fit) / max(fit.curvatures.mean(), 1e-30) for fit in self.fits
        )
        depth, activation = len(self.options.max_units), self.options.activation
        layers = convert_to_layers(network, self.data, activation, depth, max_error)
        return self.unscale_layers(layers)

    def _compute_max_excess(self, fit: TargetFit) -> float:
        gain = max(fit.problem.constant_loss - fit.blend.loss, 0)
        config = self.options.config
        growth = build_schedule(config, len(self.data.splits[0][0])).growth
        return config.pruning_tolerance / growth * min(fit.typical_loss, MAX_LOSS_PER_GAIN * gain)

    @cached_property
    def _networks(self) -> list[KnotNetwork]:
        return [fit.correct_rare_values(fit.build_network(None)) for fit in self.fits]

    @cached_property
    def _sample(self) -> tuple[NetworkInputs, Array]:
        return draw_mixed_rows(self.data, SAMPLE_ROWS, np.random.default_rng(self.seed))

    @cached_property
    def _pruners(self) -> list[UnitPruner | None]:
        pruners: list[UnitPruner | None] = []
        for fit, network in zip(self.fits, self._networks, strict=True):
            if not network.widths:
                pruners.append(None)
                continue
            sums = fit.groups[0].compute_sums(self._sample[0])
            pruners.append(self._build_pruner(network, sums, fit.curvatures))
        return pruners

    def _build_pruner(self, network: KnotNetwork, sums: Array, curvatures: Array) -> UnitPruner:
        rows = self._sample[1]
        curvatures = curvatures[rows] / self.data.rows.weights[rows].sum()
        is_constrained = bool(self.data.term_directions.any())
        return UnitPruner(network, sums, self.options.activation, curvatures, is_constrained)

    def _share_units(self, network: KnotNetwork, results: list[Pruned], max_units: int) -> Pruned:
        """Prune the units of several targets together, until `max_units` are left."""
        pairs = zip(self._pruners, results, strict=True)
        sums = np.hstack([pruner.sums[:, result.units] for pruner, result in pairs if pruner])
        curvatures = np.mean([fit.curvatures for fit in self.fits], axis=0)
        return self._build_pruner(network, sums, curvatures).prune(0.0, max_units=max_units)


def train_validated(
    data: Dataset,
    family: Family,
    options: ValidatedOptions,
    seed: int,
    on_progress: StepCallback | None = None,
) -> ValidatedNetwork | None:
    """Train on encoded data. Returns None if they have too few distinct rows to validate."""
    training_data = prepare_training_data(data, options)
    if training_data is None:
        return None

    if len(training_data.final_rows) >= options.config.many_rows:
        # Many rows gain more from wider members than from more of them.
        config = replace(options.config, member_width=2 * options.config.member_width)
        training_data, options = halve_members(training_data, replace(options, config=config))

    rng = np.random.default_rng(seed)
    problems = list(iter_problems(training_data, family))
    # Only the last hidden layer can be shared among targets.
    *inner, last = options.max_units
    widths = (*(max(width // len(problems), min(width, 1)) for width in inner), last)
    own_options = replace(options, max_units=widths)
    fits = [fit_target(problem, own_options, rng, on_progress) for problem in problems]
    return ValidatedNetwork(training_data, fits, options, seed)


def make_basic_curves(data: Dataset, options: ValidatedOptions | None = None) -> Curves:
    """Return the fixed inputs of encoded data, for a trainer that learns no curves."""
    rows = gather_distinct_rows(data).take_rows()
    basis = build_basis(rows, data.encoder, options or ValidatedOptions())[0]
    terms = (Term(term.source, term.knots, term.fixed_values) for term in basis.terms)
    return Curves.from_terms(basis.n_numeric, terms).concatenate_with(basis.sparse_lines)
