from sparsemlp._core.solvers.descent cimport Descent


cdef class Orthant(Descent):
    cdef void set_steepest_descent(self) noexcept nogil
    cdef void fix_blocked_variables(self) noexcept nogil
    cdef void find_kink_step(self) noexcept nogil
