"""Training several members in rounds, until their out-of-fold loss stops improving."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from sparsemlp._core.objectives.losses import Loss
from sparsemlp._data.shards import Rows
from sparsemlp._features.input_basis import NetworkInputs
from sparsemlp._network.progress_bar import StepCallback
from sparsemlp._network.validated.config import TrainingConfig, ValidatedOptions
from sparsemlp._network.validated.knot_network import Candidate, KnotNetwork, add_networks
from sparsemlp._network.validated.member import Architecture, Member
from sparsemlp._network.validated.problem import Problem, select_target
from sparsemlp._network.validated.training_data import concatenate_rows
from sparsemlp._threads import map_parallel
from sparsemlp._validation import Array

# The learning rates and the decay were tuned for up to this many rows.
REFERENCE_ROWS = 8000
# Below this fraction of the constant model's loss, a fit counts as exact.
EXACT_FIT = 1e-3
# On fewer independent rows, it would lead far from the models that were validated.
MIN_COOLDOWN_ROWS = 40
# Annealing multiplies the rates by this factor, while that multiplies the loss by at most the next.
ANNEALING_FACTOR = 0.4
ANNEALING_GAIN = 0.8


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    round_steps: int
    rates: dict[str, float]
    growth: float  # the factor by which sampling noise is below that of `REFERENCE_ROWS`


def build_schedule(config: TrainingConfig, row_count: int) -> Schedule:
    """More rows get larger batches, a weaker decay and a longer average."""
    growth = math.sqrt(max(row_count / REFERENCE_ROWS, 1))
    batch_size = min(max(row_count // 8, 32), config.batch_size * min(growth, 4))
    batch_size = int(batch_size) // 16 * 16
    round_steps = min(max(row_count // batch_size, config.min_round_steps), config.max_round_steps)
    rates = {
        "weights": config.weight_rate,
        "outputs": config.output_rate,
        "scales": config.scale_rate,
        "curves": config.curve_rate,
        "embeddings": config.embedding_rate,
        "decay": config.weight_decay / growth,
        "momentum": config.momentum,
        "averaging": config.averaging / min(growth, 2),
    }
    return Schedule(batch_size, round_steps, rates, growth)


class _Stage(NamedTuple):
    inputs: NetworkInputs
    loss: Loss
    rows: Array
    step_count: int
    rate_factors: tuple[float, float]  # at its start and its end


class MemberGroup:
    """Members of one shape. Member m validates on fold m modulo the number of folds."""

    def __init__(
        self,
        problem: Problem,
        hidden: tuple[int, ...],
        options: ValidatedOptions,
        rng: np.random.Generator,
    ) -> None:
        data, config = problem.data, options.config
        self.problem, self.options, self.rng = problem, options, rng
        row_count = len(data.splits[0][0])
        self.schedule = build_schedule(config, row_count)
        required_rows = config.rows_per_four_curves * data.basis.curve_count
        curve_width = 4 if min(row_count, REFERENCE_ROWS) >= required_rows else 2
        self.architecture = Architecture(
            data.basis,
            hidden,
            problem.output_count,
            options.activation,
            data.term_directions,
            config.curve_leaks[:curve_width],
        )
        fold_count = len(data.splits)
        self.members = [
            self._start_member(index % fold_count)
            for index in range(max(config.member_count, fold_count))
        ]

        self.loss_curve: list[float] = []
        self.best_round, self.scores = 0, problem.constant_scores
        self.best_loss, self.converged = math.inf, False
        self.rate_factor = self.best_rate_factor = 1.0

    def _start_member(self, fold: int) -> Member:
        problem, batch_size = self.problem, self.schedule.batch_size
        intercepts = problem.fold_constants[fold]
        member = Member(self.architecture, intercepts, batch_size, self.options.config, self.rng)
        rows = problem.data.training_sets[fold]
        member.trainer.set_data(problem.data.inputs, problem.training_loss, rows)
        return member

    def train_until_converged(self, on_progress: StepCallback | None = None) -> None:
        """Leave each member's `checkpoint`, and `scores`, at the round of least loss."""
        self.converged = self._train_to_plateau(on_progress)
        # The noise of the steps limits a nearly exact fit, so it goes on with smaller ones.
        config, previous_loss = self.options.config, math.inf
        low_loss = config.annealing_loss_fraction * self._reference_loss
        while self.converged and self.best_loss < min(low_loss, ANNEALING_GAIN * previous_loss):
            previous_loss = self.best_loss
            self.rate_factor *= ANNEALING_FACTOR
            self.converged = self._train_to_plateau(on_progress)

    def _train_to_plateau(self, on_progress: StepCallback | None) -> bool:
        """Return False if `max_iter` or the deadline comes first."""
        reference_loss, stalled_rounds = self.best_loss, 0
        while len(self.loss_curve) < self.options.max_iter:
            scores = self._average_by_fold(map_parallel(self._run_round, self._member_folds))
            loss = self.problem.compute_validation_loss(scores)
            self.loss_curve.append(loss)
            if on_progress is not None:
                on_progress(1, self.architecture.hidden, loss)

            if loss < self.best_loss:
                self.best_loss, self.best_round, self.scores = loss, len(self.loss_curve), scores
                self.best_rate_factor = self.rate_factor
                for member in self.members:
                    member.checkpoint[:] = member.average
            tolerance = self._compute_tolerance(self.best_loss)
            stalled_rounds += 1
            if loss < reference_loss - tolerance:
                reference_loss, stalled_rounds = loss, 0
            if self._should_stop(stalled_rounds, loss - self.best_loss <= tolerance):
                return True
            if time.monotonic() > self.options.deadline:
                break
        return False

    @cached_property
    def _member_folds(self) -> list[tuple[Member, Array]]:
        """Each member, with its validation rows."""
        folds = cycle(self.problem.data.splits)
        return [(member, fold[1]) for member, fold in zip(self.members, folds, strict=False)]

    def _run_round(self, member_fold: tuple[Member, Array]) -> Array:
        """Train a member for one round, and return the out-of-fold scores of its average."""
        member, validation = member_fold
        schedule, factor = self.schedule, self.rate_factor
        member.trainer.train(schedule.round_steps, schedule.rates, factor, factor)
        return member.compute_scores(member.average, self.problem.data.inputs, validation)

    def compute_checkpoint_scores(self, inputs: NetworkInputs) -> Array:
        """Return `scores` for other values of the validation rows' inputs."""

        def compute_scores(member_fold: tuple[Member, Array]) -> Array:
            member, validation = member_fold
            return member.compute_scores(member.checkpoint, inputs, validation)

        return self._average_by_fold(map_parallel(compute_scores, self._member_folds))

    def _average_by_fold(self, scores: list[Array]) -> Array:
        fold_count = len(self.problem.data.splits)
        by_fold = [scores[fold::fold_count] for fold in range(fold_count)]
        return np.hstack([sum(group) / len(group) for group in by_fold], dtype=np.float64)

    @cached_property
    def _reference_loss(self) -> float:
        return self.problem.family.compute_reference_loss(self.problem.constant_loss)

    def _compute_tolerance(self, loss: float) -> float:
        """`tol` is relative to the geometric mean of the loss and the constant model's loss.

        Relative to the loss alone, a nearly exact fit would never end.
        """
        constant_loss = self._reference_loss
        loss = min(max(loss, EXACT_FIT * constant_loss), constant_loss)
        return self.options.tol * math.sqrt(loss * constant_loss)

    def _should_stop(self, stalled_rounds: int, is_flat: bool) -> bool:
        """A flat loss may be a plateau before a pattern is found, unlike one that has increased."""
        config = self.options.config
        if stalled_rounds < config.max_rounds_without_improvement:
            return False
        step_count = len(self.loss_curve) * self.schedule.round_steps
        return not is_flat or step_count >= config.min_flat_steps

    def cool_down(self, member_count: int) -> None:
        """Keep the last members, and train them from their checkpoints on all rows."""
        self.final_members = self.members[-member_count:]
        self.rate_factor = self.best_rate_factor
        step_count = self.options.config.cooldown_fraction * self.schedule.round_steps
        epoch_steps = len(self.problem.data.final_rows) // self.schedule.batch_size
        # Training on very many rows can stop before it has seen them all.
        step_count = max(math.ceil(step_count * self.best_round), epoch_steps)
        for member in self.final_members:
            member.parameters[:] = member.checkpoint
        if self.problem.data.independent_count < MIN_COOLDOWN_ROWS:
            return

        for stage in self._iter_cooldown_stages(step_count):
            map_parallel(partial(self._run_stage, stage), self.final_members)

    def _run_stage(self, stage: _Stage, member: Member) -> None:
        member.trainer.set_data(stage.inputs, stage.loss, stage.rows)
        first, last = (self.rate_factor * factor for factor in stage.rate_factors)
        member.trainer.train(stage.step_count, self.schedule.rates, first, last)

    def _iter_cooldown_stages(self, step_count: int) -> Iterator[_Stage]:
        problem, data = self.problem, self.problem.data
        if data.remaining is None:
            yield _Stage(data.inputs, problem.training_loss, data.final_rows, step_count, (1, 0))
            return
        # Rows that were too many to gather are read once, in random parts of the gathered size.
        part_count = math.ceil(data.remaining.n_rows / data.row_count)
        seed, rates = int(self.rng.integers(2**63)), np.linspace(1, 0, part_count + 1)
        for part in range(part_count):
            pieces = data.remaining.shards.collect(_draw_part, seed, part, part_count)
            rows = select_target(concatenate_rows(list(pieces)), problem.target_index)
            inputs, loss = problem.prepare_rows(rows)
            steps = max(step_count // part_count, len(rows.y) // self.schedule.batch_size, 1)
            order = self.rng.permutation(len(rows.y))
            yield _Stage(inputs, loss, order, steps, (rates[part], rates[part + 1]))

    @cached_property
    def _forward_member(self) -> Member:
        member, schedule = self._start_member(-1), self.schedule
        member.trainer.train(self.best_round * schedule.round_steps, schedule.rates, 1, 1)
        return member

    def build_network(self, fold: int | None) -> KnotNetwork:
        """Return the mean of the fold's members at their checkpoints, or of the final members."""
        if fold is None:
            networks = [member.build_network(member.parameters) for member in self.final_members]
        elif fold == len(self.problem.data.splits):
            networks = [self._forward_member.build_network(self._forward_member.average)]
        else:
            members = self.members[fold :: len(self.problem.data.splits)]
            networks = [member.build_network(member.checkpoint) for member in members]
        return add_networks(networks, np.full(len(networks), 1 / len(networks)))

    def compute_sums(self, inputs: NetworkInputs) -> Array:
        """Return the final network's weighted inputs to its last hidden layer, by row and unit."""
        return np.hstack(map_parallel(lambda m: m.compute_sums(inputs), self.final_members))

    def as_candidate(self) -> Candidate:
        data = self.problem.data
        scores = [
            m.compute_scores(m.checkpoint, data.inputs, data.sample_rows) for m in self.members
        ]
        return Candidate(self.scores, np.mean(scores, axis=0, dtype=np.float64), self.build_network)


def _draw_part(rows: Rows, seed: int, part: int, part_count: int) -> Rows:
    parts = np.random.default_rng([seed, rows.start_index]).integers(part_count, size=len(rows.y))
    return rows.select_rows(np.flatnonzero(parts == part))
