from sparsemlp._core.optimize.driver cimport Method
from sparsemlp._core.optimize.newton cimport CurvatureModel
from sparsemlp._core.optimize.scaled cimport ScaledProblem

cdef inline double get_start_fraction() noexcept nogil:
    """Return the published start of a variable that cannot be zero, as a fraction of its length."""
    return 0.01


cdef class Descent(Method):
    cdef ScaledProblem problem
    cdef CurvatureModel curvature
    cdef Py_ssize_t n
    cdef Py_ssize_t[::1] working_set  # n variable indices, ascending
    cdef double initial_step          # where the line search starts
    cdef double kink_step             # a step that the line search must not skip, or 0
    cdef double predicted_decrease    # the first-order decrease at the last trial point
    # For each variable of the working set
    cdef double[::1] direction, extra_diagonal
    cdef double[::1] lengths  # its scale, to which the published constants are relative

    cdef int select_working_set(self) except -1 nogil
    cdef int try_direct_step(self) except -1 nogil
    cdef int compute_direction(self) except -1 nogil
    cdef double set_trial_point(self, double step) noexcept nogil
    cdef void update_after_step(self, double step) noexcept nogil
    cdef bint recover_from_failure(self) noexcept nogil
    cdef double search_line(self) except -1 nogil
    cdef int solve_direction(self) except -1 nogil
    cdef void compute_lengths(self) noexcept nogil
    cdef double get_starting_value(self, Py_ssize_t k) noexcept nogil
    cdef int move_off_zero(self) except -1 nogil
    cdef int expand_working_set(self, bint violators_only) except -1 nogil
