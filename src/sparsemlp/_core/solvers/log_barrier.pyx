"""Log-Barrier, for min loss(x) + Σ λ_i |x_i|: primal Newton steps on the split variables.

    loss(u⁺ - u⁻) + Σ λ_i (u⁺_i + u⁻_i) - μ Σ log u,   D = μ / u²

μ = 2 / α, with one step for each α. The schedule and the departures are those of `Interior`.

Reference: Schmidt, Fung and Rosales (2007), "Fast optimization methods for L1 regularization".
"""

from sparsemlp._core.solvers.split cimport Split, limit_to_interior


cdef class LogBarrier(Split):
    cdef int compute_direction(self) except -1 nogil:
        cdef Py_ssize_t k, half
        self.mu = 2 * self.get_barrier_weight()
        for half in range(2):
            for k in range(self.n):
                self.barrier_curvature[half, k] = self.mu / self.u[half, k] / self.u[half, k]
        self.factorize()
        self.initial_step = limit_to_interior(self.solve_newton_system())
        return 0
