"""A network estimator's validated parameters, and which trainer they call for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sparsemlp._model.activations import ACTIVATIONS
from sparsemlp._network.second_order import SolverOptions
from sparsemlp._parameters import check_boolean, check_count, check_number, check_option

NETWORK_SOLVERS = ("joint", "alternating", "cg")
MAX_LAYERS = 16
MAX_WIDTH = 4096


@dataclass(frozen=True)
class NetworkOptions:
    """A penalty of None is chosen from the data. The defaults are those of the estimators."""

    alpha: float | None = None
    hidden_decay: float | None = None
    input_alpha: float | None = 0.0
    l1_ratio: float = 1.0
    max_units: tuple[int, ...] = (64,)
    activation: str = "auto"
    solver: str = "joint"
    refit: bool = False
    standardize: bool = True
    curves: bool = True
    n_networks: int = 1
    tol: float = 1e-3
    max_iter: int = 10_000
    verbose: bool = False

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Validate an estimator's parameters. Those that it does not have take their defaults."""
        names = [name for name in cls.__dataclass_fields__ if name in parameters]
        values = {name: _validate_parameter(name, parameters[name]) for name in names}
        # The published solvers train the published network, which has no curves.
        if not values.get("standardize", True) or values.get("solver", "joint") != "joint":
            values["curves"] = False

        options = cls(**values)
        options._check_combination(parameters.get("monotonic_cst"))
        return options

    @property
    def allows_validated_trainer(self) -> bool:
        """Whether the default trainer supports every option other than `input_alpha`."""
        return self.curves and self.hidden_decay is None

    def get_activation(self, default: str) -> str:
        return default if self.activation == "auto" else self.activation

    def to_solver_options(self) -> SolverOptions:
        return SolverOptions(
            alpha=self.alpha,
            hidden_decay=self.hidden_decay,
            input_alpha=self.input_alpha or 0.0,
            l1_ratio=self.l1_ratio,
            max_units=self.max_units,
            activation=self.get_activation("tanh"),
            solver=self.solver,
            refit=self.refit,
            standardize=self.standardize,
            tol=self.tol,
            max_iter=self.max_iter,
        )

    def _check_combination(self, monotonic_cst: Any) -> None:
        if self.max_units == (0,) and not self.curves:
            raise ValueError(
                "max_units=0 is the additive model, which needs curves=True, standardize=True and "
                "solver='joint'."
            )
        if self.solver == "joint":
            return

        requirements = {
            "n_networks=1": self.n_networks == 1,
            "monotonic_cst=None": monotonic_cst is None,
            "input_alpha=0": self.input_alpha == 0,
            "l1_ratio=0": self.solver != "cg" or self.l1_ratio == 0 or self.alpha == 0,
            "one number for max_units": self.solver == "cg" or len(self.max_units) == 1,
        }
        for requirement, is_met in requirements.items():
            if not is_met:
                raise ValueError(
                    f"solver={self.solver!r} needs {requirement}. Set that, or use solver='joint'."
                )


def _validate_parameter(name: str, value: Any) -> Any:
    """Return the value of the field `name` for the estimator's parameter of that name."""
    match name:
        case "alpha" | "hidden_decay" | "input_alpha":
            check_number(name, value, auto=True)
            return None if isinstance(value, str) else float(value)
        case "l1_ratio":
            check_number(name, value, 1)
            return float(value)
        case "tol":
            check_number(name, value)
            return float(value)
        case "n_networks" | "max_iter":
            check_count(name, value)
            return min(int(value), 2**62)
        case "max_units":
            return _validate_widths(value)
        case "solver":
            check_option(name, value, NETWORK_SOLVERS)
            return value
        case "activation":
            check_option(name, value, ("auto", *ACTIVATIONS))
            return value
        case "verbose" if not isinstance(value, bool | np.bool_):
            check_count(name, value, 0)
            return bool(value)
        case _:
            check_boolean(name, value)
            return bool(value)


def _validate_widths(max_units: Any) -> tuple[int, ...]:
    is_sequence = isinstance(max_units, tuple | list | np.ndarray)
    widths = tuple(max_units) if is_sequence else (max_units,)
    for width in widths:
        check_count("max_units", width, 1 if is_sequence else 0)
    if not 1 <= len(widths) <= MAX_LAYERS or max(widths) > MAX_WIDTH:
        raise ValueError(
            f"max_units must give 1 to {MAX_LAYERS} layers of at most {MAX_WIDTH} units; "
            f"got {max_units!r}."
        )
    return tuple(map(int, widths))
