from sparsemlp._core.objectives.objective cimport Objective
from sparsemlp._core.optimize.penalty cimport Penalty

ctypedef struct Point:
    double* x
    double* gradient        # of the objective alone
    double* subgradient     # minimum-norm subgradient of the sum; set when the point is accepted
    double objective_value  # the objective
    double value            # the objective plus the penalty


cdef class Problem:
    cdef readonly Objective objective
    cdef readonly Penalty penalty
    cdef readonly Py_ssize_t size, n_evals
    cdef readonly double optimality
    cdef Point current, trial
    cdef double[:, ::1] storage
    cdef double last_poll
    cdef Py_ssize_t max_evals   # 0 for no limit
    cdef double rounding_error  # the rounding error of a difference of values

    cdef int count_evaluation(self) except -1 nogil
    cdef int evaluate_trial(self) except -1 nogil
    cdef void accept_trial(self) noexcept nogil
    cdef double refine_difference(self, double measured, double integrated) noexcept nogil
    cdef double compute_trial_increase(self) noexcept nogil


cdef object copy_to_array(Py_ssize_t n, const double* values)
