"""The methods of `minimize_l1` by name, and the stages that "auto" runs."""

from collections.abc import Callable
from typing import NamedTuple

from sparsemlp._core.objectives.callback import Callback
from sparsemlp._core.optimize.driver import Method
from sparsemlp._core.optimize.metric import Metric
from sparsemlp._core.optimize.newton import BFGS, DenseLimitError, Hessian
from sparsemlp._core.optimize.penalty import L1
from sparsemlp._core.optimize.reduced import ReducedLBFGS
from sparsemlp._core.optimize.scaled import ScaledProblem
from sparsemlp._core.solvers.coordinate import CoordinateMethod
from sparsemlp._core.solvers.descent import Descent
from sparsemlp._core.solvers.em import EM
from sparsemlp._core.solvers.eps_l1 import EpsL1
from sparsemlp._core.solvers.fista import Fista
from sparsemlp._core.solvers.gauss_seidel import GaussSeidel
from sparsemlp._core.solvers.grafting import Grafting
from sparsemlp._core.solvers.interior import Interior
from sparsemlp._core.solvers.interior_point import InteriorPoint
from sparsemlp._core.solvers.joint import Joint
from sparsemlp._core.solvers.log_barrier import LogBarrier
from sparsemlp._core.solvers.log_norm import LogNorm
from sparsemlp._core.solvers.orthant import Orthant
from sparsemlp._core.solvers.projection import Projection
from sparsemlp._core.solvers.shooting import Shooting
from sparsemlp._core.solvers.smooth_l1 import SmoothL1
from sparsemlp._core.solvers.sqp import SQP
from sparsemlp._core.solvers.subgradient import Subgradient
from sparsemlp._minimize.quadratic import MAX_MODEL_SIZE

_METHOD_CLASSES: dict[str, type[CoordinateMethod] | type[Descent]] = {
    "gauss-seidel": GaussSeidel,
    "shooting": Shooting,
    "grafting": Grafting,
    "subgradient": Subgradient,
    "eps-l1": EpsL1,
    "log-barrier": LogBarrier,
    "em": EM,
    "log-norm": LogNorm,
    "smooth-l1": SmoothL1,
    "sqp": SQP,
    "projection": Projection,
    "interior-point": InteriorPoint,
}
SOLVERS = tuple(_METHOD_CLASSES)
METHODS = ("auto", *SOLVERS, "fista")
METHODS_WITH_BOUNDS = ("auto", "projection", "sqp", "fista")
METHODS_WITH_GROUPS = ("auto", "fista")

# Factoring a larger matrix would delay Ctrl-C by over a second.
MAX_DENSE_SIZE = 3000
# "auto" builds no larger matrix.
_MAX_AUTO_DENSE_SIZE = 500
# More pairs of L-BFGS save few evaluations, and cost more than a cheap loss does.
_N_LBFGS_PAIRS = 15
# A stage that needs more than this many steps plus one per variable has an ill-conditioned loss.
_BASE_STAGE_STEPS = 200


class Stage(NamedTuple):
    """A method. The next stage runs if it stalls, exceeds a dense limit or reaches `max_steps`."""

    build_method: Callable[[], Method]
    max_steps: int | None = None


def check_method(method: str, *, has_groups: bool, has_bounds: bool) -> None:
    """Raise ValueError if `method` does not support the groups or the bounds."""
    if has_groups:
        _check_support(method, "groups", METHODS_WITH_GROUPS)
    if has_bounds:
        _check_support(method, "bounds", METHODS_WITH_BOUNDS)


def _check_support(method: str, argument_name: str, supporting_methods: tuple[str, ...]) -> None:
    if method not in supporting_methods:
        names = ", ".join(map(repr, supporting_methods))
        raise ValueError(f"method={method!r} cannot take {argument_name}. These can: {names}.")


def build_stages(method: str, problem: ScaledProblem) -> list[Stage]:
    if method != "auto":
        return [Stage(lambda: _build_method(method, problem))]
    objective, size = problem.objective, problem.size
    if not isinstance(problem.penalty, L1):
        return [Stage(lambda: Joint(Metric(size), _N_LBFGS_PAIRS)), *build_stages("fista", problem)]

    def build_lbfgs() -> Method:
        return Projection(ReducedLBFGS(problem, _N_LBFGS_PAIRS))

    def build_newton() -> Method:
        return SQP(Hessian(problem, _MAX_AUTO_DENSE_SIZE))

    if size > _MAX_AUTO_DENSE_SIZE:
        # A user's function returns its full Hessian, however small the requested block is.
        has_hessian_blocks = objective.has_hessian and not isinstance(objective, Callback)
        if has_hessian_blocks:
            return [Stage(build_newton), Stage(build_lbfgs)]
        return [Stage(build_lbfgs)]

    # On a small problem, `QuadraticModel` can continue from a last stage that converges slowly.
    max_steps = _BASE_STAGE_STEPS + size
    last_max_steps = max_steps if size <= MAX_MODEL_SIZE else None
    if objective.has_hessian:
        return [Stage(build_newton, last_max_steps)]
    return [Stage(build_lbfgs, max_steps), Stage(lambda: SQP(BFGS(problem)), last_max_steps)]


def _build_method(method: str, problem: ScaledProblem) -> Method:
    if method == "fista":
        return Fista(problem.initial_curvature)
    method_class, has_hessian = _METHOD_CLASSES[method], problem.objective.has_hessian
    if issubclass(method_class, CoordinateMethod):
        return method_class(problem)
    if issubclass(method_class, Orthant) and not has_hessian:
        return method_class(ReducedLBFGS(problem, _N_LBFGS_PAIRS))

    needs_full_matrix = issubclass(method_class, Interior | EM) or not has_hessian
    if needs_full_matrix and problem.size > MAX_DENSE_SIZE:
        raise DenseLimitError(problem.size)
    return method_class(Hessian(problem, MAX_DENSE_SIZE) if has_hessian else BFGS(problem))
