from sparsemlp._core.proxnewton.blocks cimport Blocks
from sparsemlp._core.proxnewton.face cimport Face
from sparsemlp._core.proxnewton.quadratic cimport QuadraticModel
from sparsemlp._core.runtime.scratch cimport ScratchBuffer


cdef class BlockDescent:
    cdef Blocks blocks
    cdef QuadraticModel model
    cdef ScratchBuffer storage
    cdef double* x
    cdef double* target_point
    cdef double* trial
    cdef double* gradients
    cdef double* lipschitz
    cdef double* history
    cdef double* buffer
    cdef Py_ssize_t n_sweeps, n_changes
    cdef double decrease             # an estimate of what the sweeps of this run achieved
    cdef double negligible_decrease  # a run may end once no more than this remains
    cdef double last_poll

    cdef int run(self, QuadraticModel model, Face face, double tol, double budget) except -1 nogil
    cdef double run_sweep(self, double skip_tolerance, bint includes_zeros) except -1 nogil
    cdef double step_group(self, Py_ssize_t block, double skip_tolerance) noexcept nogil
    cdef double propose_group_step(self, Py_ssize_t block, double L, double tol) noexcept nogil
    cdef bint extrapolate_iterates(self) noexcept nogil
    cdef void extrapolate_path(self) noexcept nogil
    cdef void keep_signs(self) noexcept nogil
    cdef double move_to_target(self) noexcept nogil
