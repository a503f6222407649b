"""One network that reproduces an ensemble, for `n_networks` above 1.

The ensemble's additive part stays as it is. A student network learns the remaining scores on
artificial rows, by the squared error weighted with the loss's curvature, and is then pruned.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from sparsemlp._data.dataset import Dataset
from sparsemlp._families import Family, Squared
from sparsemlp._features.input_basis import NetworkInputs
from sparsemlp._network.ensemble.recipes import RECIPES
from sparsemlp._network.ensemble.training import train_ensemble
from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.validated.config import TrainingConfig, ValidatedOptions
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._network.validated.member import Architecture, Member
from sparsemlp._network.validated.mixed_rows import draw_mixed_rows
from sparsemlp._network.validated.pruning import UnitPruner
from sparsemlp._network.validated.rounds import build_schedule
from sparsemlp._network.validated.target_fit import TargetFit
from sparsemlp._network.validated.trainer import ValidatedNetwork
from sparsemlp._threads import map_parallel
from sparsemlp._validation import Array

# The student learns from this many rows for each training row, within this range.
ROWS_PER_TRAINING_ROW = 8
ROW_RANGE = 1 << 13, 1 << 15
EPOCH_COUNT = 12
# A narrow student is hard to train, so pruning makes a small network from a wider one.
MIN_STUDENT_WIDTH = 64
# The student's targets have no noise.
STUDENT_CONFIG = TrainingConfig(weight_decay=0.001, initial_scale_std=0.2, initial_table_std=0.05)


@dataclass(frozen=True, eq=False)
class _Student:
    member: Member
    network: KnotNetwork  # with the ensemble's additive part


@dataclass(frozen=True, eq=False)
class DistilledNetwork(ValidatedNetwork):
    """Its final network is the students'. Its folds' networks and scores are the ensemble's."""

    @cached_property
    def _students(self) -> list[_Student | None]:
        """None for a target whose blend is additive."""
        row_count = int(np.clip(ROWS_PER_TRAINING_ROW * self.data.row_count, *ROW_RANGE))
        rng = np.random.default_rng(self.seed)
        inputs, origins = draw_mixed_rows(self.data, row_count, rng)
        # Only the last hidden layer can be shared among targets.
        *inner, last = self.options.max_units
        hidden = (
            *(max(width // len(self.fits), 1) for width in inner),
            max(last, MIN_STUDENT_WIDTH),
        )
        return [
            _train_student(fit, hidden, self.options.activation, inputs, origins, rng)
            if fit.blend.weights[: len(fit.groups)].any()
            else None
            for fit in self.fits
        ]

    @cached_property
    def _networks(self) -> list[KnotNetwork]:
        pairs = zip(self.fits, self._students, strict=True)
        return [own.network if own else _build_final_network(fit) for fit, own in pairs]

    @cached_property
    def _pruners(self) -> list[UnitPruner | None]:
        pruners: list[UnitPruner | None] = []
        for fit, student in zip(self.fits, self._students, strict=True):
            if student is None:
                pruners.append(None)
                continue
            sums = student.member.compute_sums(self._sample[0])
            pruners.append(self._build_pruner(student.network, sums, fit.curvatures))
        return pruners


def train_distilled(
    data: Dataset,
    family: Family,
    options: ValidatedOptions,
    seed: int,
    on_progress: StepCallback | None = None,
) -> DistilledNetwork | None:
    """Train an ensemble of about `options.n_networks` members, in at least two groups."""
    group_count = max(math.ceil(options.n_networks / options.config.member_count), 2)
    recipes = [replace(recipe, activation=options.activation) for recipe in RECIPES]
    ensemble = train_ensemble(
        data, family, options, list(islice(cycle(recipes), group_count)), seed, on_progress
    )
    if ensemble is None:
        return None
    return DistilledNetwork(ensemble.data, ensemble.fits, ensemble.options, seed)


def _train_student(
    fit: TargetFit,
    hidden: tuple[int, ...],
    activation: str,
    inputs: NetworkInputs,
    origins: Array,
    rng: np.random.Generator,
) -> _Student:
    """Train on `inputs`, whose rows derive from the training rows with the indices `origins`."""
    data, output_count = fit.problem.data, fit.problem.output_count
    rows, weights = np.arange(len(origins)), fit.curvatures[origins]
    weights = weights / weights.mean()
    scores = _compute_group_scores(fit, inputs, rows)
    means = scores @ weights / len(rows)
    scores -= means[:, None]
    scale = math.sqrt(np.mean(np.square(scores) * weights)) or 1.0
    loss = Squared(output_count).build_loss((scores / scale).astype(np.float32), weights)

    schedule = build_schedule(STUDENT_CONFIG, len(origins) // ROWS_PER_TRAINING_ROW)
    architecture = Architecture(
        data.basis,
        hidden,
        output_count,
        activation,
        data.term_directions,
        STUDENT_CONFIG.curve_leaks,
    )
    member = Member(architecture, np.zeros(output_count), schedule.batch_size, STUDENT_CONFIG, rng)
    member.trainer.set_data(inputs, loss, rows)
    member.trainer.train(EPOCH_COUNT * len(rows) // schedule.batch_size, schedule.rates, 1, 0)

    network = member.build_network(member.parameters)
    network = network.map_outputs(scale * np.eye(output_count), means)
    return _Student(member, _replace_groups(fit, network))


def _compute_group_scores(fit: TargetFit, inputs: NetworkInputs, rows: Array) -> Array:
    """Return the weighted mean of the scores of the groups' final members."""
    group_weights = fit.blend.weights[: len(fit.groups)]
    weighted_members = [
        (weight / group_weights.sum() / len(group.final_members), member)
        for group, weight in zip(fit.groups, group_weights, strict=True)
        if weight > 0
        for member in group.final_members
    ]

    def compute_scores(weighted_member: tuple[float, Member]) -> Array:
        weight, member = weighted_member
        return weight * member.compute_scores(member.parameters, inputs, rows)

    return np.sum(map_parallel(compute_scores, weighted_members), axis=0, dtype=np.float64)


def _replace_groups(fit: TargetFit, network: KnotNetwork) -> KnotNetwork:
    """Return the final network of the blend in which `network` has all the groups' weight."""
    count, blend = len(fit.groups), fit.blend
    weights = np.append(blend.weights[:count].sum(), blend.weights[count:])
    candidates = [
        fit.candidates[0]._replace(build_network=lambda _: network),
        *fit.candidates[count:],
    ]
    blend = blend._replace(weights=weights)
    return _build_final_network(
        replace(fit, groups=fit.groups[:1], candidates=candidates, blend=blend)
    )


def _build_final_network(fit: TargetFit) -> KnotNetwork:
    return fit.correct_rare_values(fit.build_network(None))
