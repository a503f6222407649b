"""One network that is trained on minibatches, with the curves and embeddings of its inputs."""

from importlib import import_module
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparsemlp._core.kernels.dispatch import get_instruction_set
from sparsemlp._features.input_basis import InputBasis, NetworkInputs
from sparsemlp._memory import check_memory
from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._network.validated.config import TrainingConfig
from sparsemlp._network.validated.knot_network import KnotNetwork
from sparsemlp._validation import Array

if TYPE_CHECKING:
    from sparsemlp._core.training.minibatch import MinibatchTrainer

EMBEDDING_WIDTH = 4  # as in the core


class ParameterLayout(NamedTuple):
    """The offsets into a parameter vector, which `Layout` in the core's state.pxd describes."""

    curve_width: int
    curve_leaks: tuple[float, ...]
    widths: Array
    weights: Array
    biases: Array
    input_columns: Array
    scales: int
    increments: Array
    blocks: Array
    block_reads: Array
    tables: Array
    scaled_weights: int
    size: int


def build_layout(
    basis: InputBasis, hidden: tuple[int, ...], output_count: int, curve_leaks: tuple[float, ...]
) -> ParameterLayout:
    """Each numeric column gets one curve for each of the two or four `curve_leaks`."""
    curve_width = len(curve_leaks)
    is_curve = basis.table_terms < basis.numeric_term_count
    table_widths = np.where(is_curve, curve_width, EMBEDDING_WIDTH)
    input_columns = np.append(np.repeat(basis.table_terms, table_widths), basis.fixed_terms)
    widths = [len(input_columns), *hidden, output_count]
    sizes = table_widths * basis.table_sizes
    curve_sizes, embedding_sizes = sizes[is_curve], sizes[~is_curve]

    def allocate(start: int, sizes: list[int] | Array) -> Array:
        return start + np.cumsum([0, *sizes], dtype=np.intp)

    weights = allocate(0, [depth * width for depth, width in pairwise(widths)])
    biases = allocate(weights[-1], widths[1:])
    increments = allocate(biases[-1] + len(basis.terms), curve_sizes)
    sparse_sizes = [basis.sparse_count * hidden[0]] if basis.sparse_count else []
    blocks = allocate(increments[-1], [*embedding_sizes, *sparse_sizes])
    curve_tables = allocate(blocks[-1], 2 * curve_sizes)
    sparse_reads = max(round(basis.sparse_entries_per_row * hidden[0]), 1)
    return ParameterLayout(
        curve_width=curve_width,
        curve_leaks=(*curve_leaks, 0, 0)[:4],
        widths=np.array(widths, np.intp),
        weights=weights,
        biases=biases,
        input_columns=input_columns.astype(np.intp),
        scales=int(biases[-1]),
        increments=increments,
        blocks=blocks,
        block_reads=np.array([*[EMBEDDING_WIDTH] * len(embedding_sizes), sparse_reads], np.intp),
        tables=np.append(curve_tables[:-1], blocks[: len(embedding_sizes)]),
        scaled_weights=int(curve_tables[-1]),
        size=int(curve_tables[-1] + weights[1]),
    )


class Architecture:
    """What the members of one shape share."""

    def __init__(
        self,
        basis: InputBasis,
        hidden: tuple[int, ...],
        output_count: int,
        activation: str,
        term_directions: Array,
        curve_leaks: tuple[float, ...],
    ) -> None:
        self.basis, self.hidden, self.activation = basis, hidden, activation
        if term_directions.any():
            # A leaking curve is not monotonic.
            curve_leaks = (0,) * len(curve_leaks)
        self.layout = build_layout(basis, hidden, output_count, curve_leaks)
        # Each member holds about eight float32 numbers for each parameter.
        check_memory(32 * self.layout.size, weights=self.layout.size)
        self.signs = self._build_signs(term_directions) if term_directions.any() else None

    def _build_signs(self, term_directions: Array) -> Array:
        """Return the sign that each parameter must keep, or 0, for monotonic constraints.

        All activations increase, and so do all inputs of a constrained term. Units alternate in the
        sign of their effect on the output. If each weight has the product of the signs at its two
        ends, every path from a constrained column to the output has that column's direction.
        """
        layout = self.layout
        signs = np.zeros(layout.size, np.float32)
        unit_signs = [(-1.0) ** np.arange(width) for width in layout.widths[1:]]
        incoming_signs = [term_directions[layout.input_columns], *unit_signs[:-1]]
        for layer, (start, stop) in enumerate(pairwise(layout.weights)):
            signs[start:stop] = np.outer(incoming_signs[layer], unit_signs[layer]).ravel()

        is_constrained = term_directions != 0
        signs[layout.scales : layout.increments[0]] = is_constrained
        curve_terms = self.basis.table_terms[: len(layout.increments) - 1]
        signs[layout.increments[0] : layout.blocks[0]] = np.repeat(
            is_constrained[curve_terms], np.diff(layout.increments)
        )
        return signs

    def convert_to_network(self, parameters: Array, effects: Array) -> KnotNetwork:
        """`effects` are those of `parameters` on the first layer's weighted inputs, by knot."""
        layout, width = self.layout, self.hidden[0]
        sparse_weights = parameters[
            layout.blocks[-1] - self.basis.sparse_count * width : layout.blocks[-1]
        ]
        effects = np.vstack([effects, sparse_weights.reshape(-1, width)])

        values = parameters[: layout.scales].astype(np.float64)
        *biases, intercepts = (values[start:stop] for start, stop in pairwise(layout.biases))
        *middle, last = (values[start:stop] for start, stop in pairwise(layout.weights[1:]))
        weights = [w.reshape(depth, -1) for w, depth in zip(middle, self.hidden, strict=False)]
        weights.append(last.reshape(len(intercepts), -1).T)
        direct_effects = np.zeros((len(effects), len(intercepts)))
        return KnotNetwork(effects, direct_effects, biases, weights, intercepts)

    def initialize_parameters(
        self, intercepts: Array, config: TrainingConfig, rng: np.random.Generator
    ) -> Array:
        layout = self.layout
        parameters = np.zeros(layout.size, np.float32)
        random_count = layout.blocks[-1] - self.basis.sparse_count * self.hidden[0]
        parameters[:random_count] = rng.standard_normal(random_count, np.float32)
        for depth, (start, stop) in zip(layout.widths, pairwise(layout.weights), strict=False):
            parameters[start:stop] /= np.sqrt(max(depth, 1))
        # The output weights and the biases start small.
        parameters[layout.weights[-2] : layout.biases[-2]] *= 0.3
        parameters[layout.biases[-2] : layout.scales] = intercepts
        # Random scales make the members differ, as random subsets of columns do in a forest.
        scales = parameters[layout.scales : layout.increments[0]]
        np.exp(config.initial_scale_std * scales, out=scales)
        parameters[layout.increments[0] :] *= config.initial_table_std
        # An unknown level starts with no embedding.
        embeddings = layout.tables[len(layout.increments) - 1 :]
        parameters[embeddings[:, None] + np.arange(EMBEDDING_WIDTH)] = 0
        if self.signs is not None:
            np.copysign(parameters, self.signs, out=parameters, where=self.signs != 0)
        return parameters


class Member:
    """`average` is the moving average of `parameters`, and `checkpoint` its best value so far."""

    def __init__(
        self,
        architecture: Architecture,
        intercepts: Array,
        batch_size: int,
        config: TrainingConfig,
        rng: np.random.Generator,
    ) -> None:
        self.architecture = architecture
        self.parameters = architecture.initialize_parameters(intercepts, config, rng)
        self.average, self.checkpoint = self.parameters.copy(), self.parameters.copy()
        module = import_module(f"sparsemlp._core.training.minibatch_{get_instruction_set()}")
        self.trainer: MinibatchTrainer = module.MinibatchTrainer(
            architecture.layout,
            ACTIVATIONS[architecture.activation].kernel,
            self.parameters,
            self.average,
            architecture.signs,
            batch_size,
            int(rng.integers(2**63)),
        )

    def compute_scores(self, parameters: Array, inputs: NetworkInputs, rows: Array) -> Array:
        return self.trainer.compute_values(parameters, inputs, rows, hidden=False)

    def compute_sums(self, inputs: NetworkInputs) -> Array:
        """Return the last hidden layer's weighted inputs, with shape (rows, units)."""
        rows = np.arange(len(inputs.fixed))
        return self.trainer.compute_values(self.parameters, inputs, rows, hidden=True)

    def build_network(self, parameters: Array) -> KnotNetwork:
        basis = self.architecture.basis
        effects = self.trainer.compute_effects(
            parameters, basis.starts, basis.table_positions, basis.fixed_values
        )
        return self.architecture.convert_to_network(parameters, effects)
