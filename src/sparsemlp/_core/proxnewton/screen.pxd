cimport cython

from sparsemlp._core.kernels.dispatch cimport Column
from sparsemlp._core.objectives.linear cimport LinearObjective
from sparsemlp._core.proxnewton.blocks cimport Blocks


@cython.final
cdef class Screen:
    cdef LinearObjective objective
    cdef Blocks blocks
    cdef readonly object shifts, scales, column_rms, means, stds
    cdef const Py_ssize_t[::1] order, starts
    cdef const double[::1] weights
    cdef Py_ssize_t n_blocks, n_candidates, n_violators
    cdef bint has_groups, is_sparse, is_exact
    cdef bint uses_estimates           # if false, every check is a full pass over X
    cdef readonly double gradient_rms  # of the rows' gradients at the start
    cdef double max_column_rms
    cdef double[::1] variable_rms, stored_weight_roots, gradient, errors, scores, inverse_weights
    cdef double[:, ::1] reference_gradients
    cdef Py_ssize_t[::1] candidates
    cdef double last_poll

    cdef inline double dot_column(self, Column z, const double* h, const double* v) noexcept nogil
    cdef inline double sum_column_squares(self, Column z, const double* h) noexcept nogil
    cdef inline double compute_feasible_gradient(self, Py_ssize_t v) noexcept nogil
    cdef double compute_gradient_norm(self, Py_ssize_t block_id, double error_weight) noexcept nogil
    cdef void update_estimates(self) noexcept nogil
    cdef int recompute_gradients(self) except -1 nogil
    cdef Py_ssize_t list_possible_violators(self, double threshold) noexcept nogil
    cdef void list_all_candidates(self) noexcept nogil
    cdef double find_candidates(self, double fraction) except -1 nogil
    cdef int admit_best_candidates(self, Py_ssize_t n) except -1 nogil
    cdef Py_ssize_t evict_blocks(self, double fraction, Py_ssize_t* keep_indices) noexcept nogil
