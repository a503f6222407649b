from sparsemlp._core.optimize.problem cimport Problem

cpdef enum Status:
    RUNNING
    OPTIMAL  # the first-order conditions hold
    PLATEAU  # the value has almost stopped decreasing
    STALLED  # the method found no better point
    OUT_OF_STEPS
    OUT_OF_EVALUATIONS
    UNBOUNDED   # the value decreases without bound
    CANCELLED   # by the caller
    NO_MINIMUM  # the value approaches a limit as the free variables grow
    WRONG_GRADIENT


cdef class Method:
    cdef int start(self, Problem problem) except -1
    cdef int step(self, Problem problem) except -1 nogil
    cdef int finish(self, Problem problem) except -1 nogil


cdef class Driver:
    cdef readonly Problem problem
    cdef readonly Py_ssize_t n_steps
    cdef public double optimality_tol, value_tol
    cdef Py_ssize_t window
    cdef Method method
    cdef double[::1] values

    cdef int record_step(self) except -1 nogil
    cdef Status check_status(self, Py_ssize_t step_limit) noexcept nogil
