"""epsL1, for min loss(x) + Σ λ_i |x_i|: Newton's method with |x| replaced by √(x² + ε).

ε is small and constant: √ε = 1 / α, with α at its published limit. The departures are those of
`Interior`.

Reference: Lee, Lee, Abbeel and Ng (2006), "Efficient L1 regularized logistic regression".
"""

from libc.math cimport fabs, hypot

from sparsemlp._core.solvers.interior cimport PUBLISHED_MAX_ALPHA
from sparsemlp._core.solvers.smoothing cimport Shape, Smoothing


cdef class EpsL1(Smoothing):
    cdef int initialize_iterate(self) except -1 nogil:
        self.alpha = PUBLISHED_MAX_ALPHA
        return False

    cdef Shape evaluate_shape(self, double u) noexcept nogil:
        cdef double r = hypot(u, 1)
        return Shape(excess=1 / (r + fabs(u)), slope=u / r, curvature=1 / (r * r * r))
