from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


cdef class DualNewton:
    cdef LinearObjective objective
    cdef Blocks blocks
    cdef ScratchBuffer storage, kernel_storage, system_storage, tile_storage
    cdef double* kernels         # one triangle of each output's K, times l2
    cdef double* kernel_weights  # for each of the objective's variables, its weight in `kernels`
    cdef double* target_weights
    cdef double min_ridge, last_poll
    # For each variable of the working set
    cdef double* x
    cdef double* gradients
    cdef double* gradient_changes    # the change in `gradients` along the Newton step
    cdef double* ridges
    cdef double* linear_terms
    cdef double* jacobian    # the diagonal of J
    cdef double* buffer

    cdef int run(self, double l2, double tol) except -1 nogil
    cdef int prepare_buffers(self) except -1 nogil
    cdef double set_primal_point(self, double length) noexcept nogil
    cdef double search_line(self, double offset, double curvature) noexcept nogil
    cdef int update_kernels(self, double l2) except -1 nogil
    cdef int add_columns(self, Py_ssize_t k, double sign) except -1 nogil
    cdef int solve_newton_system(self, double l2, double* vector) except -1 nogil
    cdef Column get_column(self, Py_ssize_t variable) noexcept nogil


cdef double estimate_dual_cost(double n_rows, double width, double count) noexcept nogil
