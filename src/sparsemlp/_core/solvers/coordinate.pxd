from sparsemlp._core.objectives.objective cimport Coordinates
from sparsemlp._core.optimize.driver cimport Method
from sparsemlp._core.optimize.scaled cimport ScaledProblem


cdef class CoordinateMethod(Method):
    cdef ScaledProblem problem
    cdef Coordinates cursor  # kept at `problem.trial.x` during a step
    cdef bint is_counted     # whether the cursor's point has been counted as an evaluation
    cdef double[::1] secants

    cdef int run_sweep(self) except -1 nogil
    cdef int minimize_coordinate(self, Py_ssize_t i) except -1 nogil
    cdef bint is_budget_exhausted(self) noexcept nogil
    cdef int move_coordinate(self, Py_ssize_t i, double new_value) except -1 nogil
    cdef int compute_derivatives(
        self, Py_ssize_t i, double* gradient, double* curvature
    ) except -1 nogil
