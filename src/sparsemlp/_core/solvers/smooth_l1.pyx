"""SmoothL1, for min loss(x) + Σ λ_i |x_i|: Newton's method with |x| replaced by

    |x|_α = (log(1 + exp(-αx)) + log(1 + exp(αx))) / α

It takes one step for each α of an increasing schedule. The schedule and the departures are those of
`Interior`.

Reference: Schmidt, Fung and Rosales (2007), "Fast optimization methods for L1 regularization".
"""

from libc.math cimport exp, fabs, log1p, tanh

from sparsemlp._core.solvers.smoothing cimport Shape, Smoothing


cdef class SmoothL1(Smoothing):
    cdef Shape evaluate_shape(self, double u) noexcept nogil:
        cdef double w = exp(-fabs(u))
        return Shape(excess=2 * log1p(w), slope=tanh(0.5 * u), curvature=2 * w / (1 + w) ** 2)
