"""A primal-dual interior-point method for min loss(x) + Σ λ_i |x_i|.

It works on the split variables u of `Split`, with multipliers v:

    (λ + g, λ - g) = v,   u v = μ,   D = v / u,   Δv = μ / u - v - D Δu

Each step sets μ to a tenth of the mean of u v. u and v have separate step lengths.

Departure, besides those of `Interior`: the line search is on the barrier function, because the
residual's norm mixes scales and need not decrease for a nonconvex loss.

Reference: Boyd and Vandenberghe (2004), "Convex Optimization", section 11.7.
"""

import numpy as np

from libc.math cimport INFINITY

from sparsemlp._core.optimize.newton cimport DenseModel
from sparsemlp._core.solvers.descent cimport get_start_fraction
from sparsemlp._core.solvers.split cimport Split, limit_to_interior

# The published ratio of μ to the mean of u v.
cdef double CENTERING_FRACTION = 0.1


cdef class InteriorPoint(Split):
    cdef double[:, ::1] v, v_step
    cdef double dual_step

    def __init__(self, DenseModel curvature not None):
        Split.__init__(self, curvature)
        self.v, self.v_step = np.zeros((2, 2, self.n))

    cdef int initialize_iterate(self) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(self.n):
            self.v[0, k] = self.v[1, k] = get_start_fraction() * self.lam[k]
        return Split.initialize_iterate(self)

    cdef int compute_direction(self) except -1 nogil:
        cdef double change, duality_gap = 0, boundary = INFINITY
        cdef Py_ssize_t k, half
        for half in range(2):
            for k in range(self.n):
                if self.lam[k] > 0:
                    self.barrier_curvature[half, k] = self.v[half, k] / self.u[half, k]
                    duality_gap += self.u[half, k] * self.v[half, k]

        self.mu = CENTERING_FRACTION * duality_gap / max(2 * self.n_penalized, 1)
        self.factorize()
        self.initial_step = limit_to_interior(self.solve_newton_system())
        for half in range(2):
            for k in range(self.n):
                if self.lam[k] > 0:
                    change = self.mu / self.u[half, k] - self.v[half, k]
                    change -= self.barrier_curvature[half, k] * self.u_step[half, k]
                    self.v_step[half, k] = change
                    if change < 0:
                        boundary = min(boundary, -self.v[half, k] / change)
        self.dual_step = limit_to_interior(boundary)
        return 0

    cdef void update_after_step(self, double step) noexcept nogil:
        cdef Py_ssize_t k, half
        Split.update_after_step(self, step)
        for half in range(2):
            for k in range(self.n):
                self.v[half, k] += self.dual_step * self.v_step[half, k]
