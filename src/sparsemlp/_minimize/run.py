"""One run of a method, and the checks that must pass before it reports success."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult

from sparsemlp._core.objectives.callback import Callback
from sparsemlp._core.objectives.objective import Objective
from sparsemlp._core.optimize.driver import Status
from sparsemlp._core.optimize.monitor import Monitor
from sparsemlp._core.optimize.newton import DenseLimitError
from sparsemlp._core.optimize.penalty import GroupL1
from sparsemlp._core.optimize.problem import EvaluationLimitError
from sparsemlp._core.optimize.scaled import ScaledProblem
from sparsemlp._minimize.diagnostics import (
    estimate_rounding_errors,
    has_separation,
    is_gradient_wrong,
)
from sparsemlp._minimize.quadratic import QuadraticModel
from sparsemlp._minimize.registry import MAX_DENSE_SIZE, build_stages
from sparsemlp._validation import Array

type StateCallback = Callable[[OptimizeResult], object]

# A run resumes at most this often after a failed check,
_MAX_RESUMPTIONS = 7
# each time with the free variables' tolerance multiplied by this. Together they exceed 16 digits.
_FREE_TOLERANCE_FACTOR = 1e-3
# Newton's method on a `QuadraticModel` needs far fewer steps than this.
_MAX_MODEL_STEPS = 30
# It has reached the rounding error if so many consecutive steps predict no smaller decrease.
_MAX_STEPS_WITHOUT_IMPROVEMENT = 3
# Its line search tries so many steps, each shorter by this factor.
_MAX_BACKTRACKS, _BACKTRACK_FACTOR = 8, 4

STALLED_CODE, NO_MINIMUM_CODE = 2, 3
_STALL_STATUSES = (Status.STALLED, Status.PLATEAU)
_VERIFIABLE_STATUSES = (Status.OPTIMAL, *_STALL_STATUSES)
_STALLED = (
    STALLED_CODE,
    "No further progress was possible: tol is below the precision of the loss, the problem is "
    "too ill-conditioned for this method, or the gradient does not match the value.",
)
# SciPy also gives 0 for success, 1 for a limit, 2 for lost precision and 99 for a callback.
_OUTCOMES = {
    Status.OPTIMAL: (0, "The optimality conditions hold."),
    Status.OUT_OF_STEPS: (1, "The limit on iterations was reached."),
    Status.OUT_OF_EVALUATIONS: (1, "The limit on evaluations was reached."),
    Status.PLATEAU: _STALLED,
    Status.STALLED: _STALLED,
    Status.UNBOUNDED: (
        NO_MINIMUM_CODE,
        "The objective has no minimum: it decreases without bound.",
    ),
    Status.NO_MINIMUM: (
        NO_MINIMUM_CODE,
        "The loss has no minimum: it keeps decreasing as the unpenalised variables grow, as it "
        "does when they separate the classes. Give them a positive penalty.",
    ),
    Status.WRONG_GRADIENT: (4, "The gradient that the loss returns does not match its value."),
    Status.CANCELLED: (99, "The callback stopped the run."),
}


def solve(
    objective: Objective,
    penalty: GroupL1,
    x0: Array,
    method: str,
    *,
    tol: float,
    max_evals: int | None = None,
    max_steps: int | None = None,
    callback: StateCallback | None = None,
    units: Array | None = None,
) -> OptimizeResult:
    """Minimise objective + penalty by one of `METHODS`. The result is that of `minimize_l1`.

    `units` overrides each variable's optimality scale. The caller then verifies the result itself.
    """
    start = np.where(penalty.get_variable_weights() < np.inf, x0, 0.0)
    problem = ScaledProblem(objective, penalty, start, tol, max_evals or 0, units)
    # The default only ends a run that never converges.
    max_steps = 1000 * (1000 + problem.size) if max_steps is None else max_steps
    try:
        run = _Run(problem, method, max_steps, callback)
        status = run.run_stages()
        if units is None and status in _VERIFIABLE_STATUSES:
            with np.errstate(all="ignore"):
                status = run.verify_convergence(status)
    except EvaluationLimitError:
        status = Status.OUT_OF_EVALUATIONS
    except DenseLimitError as error:
        raise DenseLimitError(
            f"{method!r} needs a dense matrix for {error} variables, and the limit is "
            f"{MAX_DENSE_SIZE}. Use 'auto', which needs memory only in proportion to their number."
        ) from None
    code, message = _OUTCOMES[status]
    return OptimizeResult(
        run.get_state(),
        success=code == 0,
        status=code,
        message=message,
        history=run.monitor.history_table,
    )


class _Run:
    def __init__(
        self,
        problem: ScaledProblem,
        method: str,
        max_steps: int,
        callback: StateCallback | None,
    ) -> None:
        self.problem, self.method, self.max_steps = problem, method, max_steps
        self.callback, self.stages = callback, build_stages(method, problem)
        self.monitor = Monitor(problem, None if callback is None else self._invoke_callback)

    def get_state(self) -> OptimizeResult:
        return OptimizeResult(
            x=self.problem.x,
            fun=self.problem.value,
            jac=self.problem.subgradient,
            optimality=self.problem.optimality,
            nit=self.monitor.n_steps,
            nfev=self.problem.n_evals,
        )

    def _invoke_callback(self) -> bool:
        """Return whether the callback stops the run."""
        assert self.callback is not None
        try:
            self.callback(self.get_state())
        except StopIteration:
            return True
        return False

    def run_stages(self) -> Status:
        """Run the method's stages in turn, until one ends without a stall."""
        for stage in self.stages:
            stage_limit = self.monitor.n_steps + (stage.max_steps or self.max_steps)
            try:
                status = self.monitor.solve(stage.build_method(), min(stage_limit, self.max_steps))
            except DenseLimitError:
                if stage is self.stages[-1]:
                    raise
                continue
            if status == Status.OUT_OF_STEPS and stage_limit < self.max_steps:
                status = Status.PLATEAU
            if status not in _STALL_STATUSES:
                break
        return status

    def verify_convergence(self, status: Status) -> Status:
        """Check what a test of one subgradient at a time cannot show, and resume if necessary."""
        problem = self.problem
        if isinstance(problem.objective, Callback) and is_gradient_wrong(problem):
            return Status.WRONG_GRADIENT

        # After a stall, a subgradient passes if it is within its rounding error.
        allows_rounding = False
        for _ in range(_MAX_RESUMPTIONS):
            if status == Status.OPTIMAL and has_separation(problem):
                return Status.NO_MINIMUM
            if status == Status.OPTIMAL and not allows_rounding and self._is_duality_gap_bounded():
                return status

            has_stalled_again = allows_rounding and status in _STALL_STATUSES
            allows_rounding = allows_rounding or status in _STALL_STATUSES
            model_status = self._verify_with_quadratic_model(allows_rounding)
            if model_status != Status.RUNNING:
                return model_status
            if has_stalled_again or (allows_rounding and problem.optimality <= problem.tol):
                break

            if not allows_rounding:
                problem.max_free_fraction *= _FREE_TOLERANCE_FACTOR
                problem.set_rounding_tolerance(np.zeros(problem.size))
            status = self.run_stages()
            if status not in _VERIFIABLE_STATUSES:
                return status
        problem.set_rounding_tolerance(np.zeros(problem.size))
        return Status.STALLED

    def _is_duality_gap_bounded(self) -> bool:
        """Return whether the penalty weights determine every optimality scale.

        They do without free variables, or with one if a penalised variable is non-zero.
        """
        is_free = self.problem.penalty.get_variable_weights() == 0
        n_free = np.count_nonzero(is_free)
        return n_free == 0 or (n_free == 1 and bool(self.problem.x[~is_free].any()))

    def _verify_with_quadratic_model(self, allows_rounding: bool) -> Status:
        """Return OPTIMAL if the subgradients pass and Newton's step predicts no decrease.

        Otherwise "auto" takes such steps, and the result is RUNNING once they stop helping.
        """
        problem, decreases = self.problem, []
        for _ in range(_MAX_MODEL_STEPS):
            model, value_error = QuadraticModel(problem, free_only=not allows_rounding), 0.0
            if allows_rounding:
                value_error, gradient_errors = estimate_rounding_errors(problem)
                problem.set_rounding_tolerance(gradient_errors + model.estimate_gradient_errors())

            target_point, decrease = model.minimize()
            # Subgradients within tol leave a decrease near tol², times a condition number.
            negligible_decrease = problem.tol**1.5 * model.value_magnitude + value_error
            if problem.optimality <= problem.tol and decrease <= negligible_decrease:
                return Status.OPTIMAL

            decreases.append(decrease)
            has_stalled = len(decreases) - np.argmin(decreases) > _MAX_STEPS_WITHOUT_IMPROVEMENT
            if self.method != "auto" or has_stalled or not model.is_complete:
                break
            # The values cannot resolve a negligible decrease, so a small increase is accepted.
            slack = negligible_decrease + value_error if decrease <= negligible_decrease else 0
            if not self._step_towards(target_point, slack):
                break
            if not self.monitor.record_external_step():
                return Status.CANCELLED
        return Status.RUNNING

    def _step_towards(self, target_point: Array, slack: float) -> bool:
        """Backtrack from `target_point`, and return whether a point was accepted."""
        x = self.problem.x
        if np.array_equal(target_point, x):
            return False
        for k in range(_MAX_BACKTRACKS):
            point = target_point if k == 0 else x + (target_point - x) / _BACKTRACK_FACTOR**k
            if self.problem.move_to(point, slack):
                return True
        return False
