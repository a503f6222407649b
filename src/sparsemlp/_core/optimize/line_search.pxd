from sparsemlp._core.optimize.problem cimport Problem


cdef double search_armijo(Problem problem, const double* direction, double step) except -1 nogil
cdef double search_wolfe(
    Problem problem, const double* direction, double step, double curvature_tol
) except -1 nogil
