"""Each method's iteration in plain NumPy. Each function yields the iterates from the start x.

Keyword arguments change one rule, so that a test can show that its problem depends on that rule.
"""

import numpy as np
from scipy import optimize

TOL = 1e-6


def compute_subgradient(loss, lam, x):
    g = loss(x)[1]
    return np.where(x, g + lam * np.sign(x), np.sign(g) * (abs(g) - lam).clip(0))


def compute_lengths(loss, lam, x):
    """Return the moves that change the value as much as the best variable could decrease it."""
    s, curvatures = compute_subgradient(loss, lam, x), loss.hess(x).diagonal()
    max_decrease = np.max((s != 0) * np.maximum(abs(s), abs(loss(x)[1])) ** 2 / curvatures)
    return np.sqrt(max_decrease / curvatures)


def search_armijo(loss, penalty, path, t=1.0, kink=0.0, to_x=lambda point: point):
    """Backtracks along path(t) on loss + penalty. Returns the point and its step."""
    start, min_fraction = path(0), 0.1
    value, gradient = loss(to_x(start))
    while True:
        point = path(t)
        change, fraction = penalty(point) - penalty(start), 0.5
        predicted_decrease = -(gradient @ (to_x(point) - to_x(start)) + change)
        if predicted_decrease > 0:
            increase = loss(to_x(point))[0] - value + change
            if increase <= -1e-4 * predicted_decrease:
                return point, t
            fraction = predicted_decrease / (predicted_decrease + increase) / 2
            if fraction <= min_fraction:
                fraction, min_fraction = min_fraction, min_fraction / 2
        t = kink if fraction * t < kink < t else min(fraction, 0.5) * t


def minimize_coordinate(loss, lam, x, i):
    """Return x with the exact minimum in coordinate i."""
    is_i = np.arange(len(x)) == i
    if compute_subgradient(loss, lam, x * ~is_i)[i] == 0:
        return x * ~is_i
    root = optimize.brentq(
        lambda z: compute_subgradient(loss, lam, np.where(is_i, z, x))[i], -50, 50
    )
    return np.where(is_i, root, x)


def find_violators(loss, lam, x):
    return abs(compute_subgradient(loss, lam, x)) > TOL * lam


def find_worst_violator(loss, lam, x):
    is_nonzero_violator = find_violators(loss, lam, x) & (x != 0)
    return np.argmax(
        abs(compute_subgradient(loss, lam, x))
        * (is_nonzero_violator if is_nonzero_violator.any() else 1)
    )


def gauss_seidel(loss, lam, x):
    while True:
        yield (x := minimize_coordinate(loss, lam, x, find_worst_violator(loss, lam, x)))


def shooting(loss, lam, x):
    while True:
        for i in range(len(x)):
            x = minimize_coordinate(loss, lam, x, i)
        yield x


def take_orthant_step(loss, lam, x, is_working, is_scaled=False):
    """Take a Newton step in `is_working` and a scaled gradient step in `is_scaled`."""
    s, H = compute_subgradient(loss, lam, x), loss.hess(x)
    d = is_scaled * -s / H.diagonal()
    d[is_working] = np.linalg.solve(H[np.ix_(is_working, is_working)], -s[is_working])
    signs = np.sign(np.where(x, x, -s))
    kink = np.min(-x[x * d < 0] / d[x * d < 0], initial=np.inf) * (1 + 1e-12)
    path = lambda t: signs * (signs * (x + t * d)).clip(0)  # noqa: E731
    return search_armijo(loss, lambda z: lam @ abs(z), path, kink=kink)[0]


def grafting(loss, lam, x):
    while True:
        is_working = (x != 0) | (np.arange(len(x)) == find_worst_violator(loss, lam, x))
        yield (x := take_orthant_step(loss, lam, x, is_working))


def subgradient(loss, lam, x, keeps_optimal_nonzeros=False):
    while True:
        is_working = find_violators(loss, lam, x) | ((x != 0) & keeps_optimal_nonzeros)
        yield (x := take_orthant_step(loss, lam, x, is_working))


def projection(loss, lam, x):
    while True:
        s = compute_subgradient(loss, lam, x)
        is_near_zero = (x * s > 0) & (abs(x) < 0.1 * abs(s) / loss.hess(x).diagonal())
        yield (
            x := take_orthant_step(
                loss, lam, x, ((x != 0) | (s != 0)) & ~is_near_zero, is_near_zero
            )
        )


def sqp(loss, lam, x):
    while True:
        g, H, z = loss(x)[1], loss.hess(x), x.copy()
        for i in np.tile(np.arange(len(x)), 300):
            unshrunk = H[i, i] * z[i] - g[i] - H[i] @ (z - x)
            z[i] = np.sign(unshrunk) * max(abs(unshrunk) - lam[i], 0) / H[i, i]
        yield (x := search_armijo(loss, lambda z: lam @ abs(z), make_ray(x, z - x))[0])


def make_ray(x, d):
    return lambda t: x + t * d


def em(loss, lam, x, threshold_fraction=0.01):
    start = 0.01 * compute_lengths(loss, lam, x)
    yield (x := np.where(x, x, start))
    thresholds = threshold_fraction * np.minimum(start, abs(x))
    while True:
        is_nonzero, d = x != 0, np.zeros(len(x))
        matrix = loss.hess(x)[np.ix_(is_nonzero, is_nonzero)] + np.diag(
            lam[is_nonzero] / abs(x[is_nonzero])
        )
        d[is_nonzero] = np.linalg.solve(matrix, -compute_subgradient(loss, lam, x)[is_nonzero])
        x = search_armijo(loss, lambda z: lam @ abs(z), make_ray(x, d))[0]
        yield (x := x * (abs(x) >= thresholds))


def take_smoothed_step(loss, x, penalty, gradient, curvature):
    d = np.linalg.solve(loss.hess(x) + np.diag(curvature), -loss(x)[1] - gradient)
    return search_armijo(loss, penalty, make_ray(x, d))


def eps_l1(loss, lam, x):
    eps = (compute_lengths(loss, lam, x) / 5e4) ** 2
    while True:
        r = np.sqrt(x * x + eps)
        x, _ = take_smoothed_step(
            loss, x, lambda z: lam @ np.sqrt(z * z + eps), lam * x / r, lam * eps / r**3
        )
        yield x


def smooth_l1(loss, lam, x, growth_after_backtracking=1.25):
    alpha = 1 / compute_lengths(loss, lam, x)

    def penalty(z):
        return lam @ ((np.logaddexp(0, -alpha * z) + np.logaddexp(0, alpha * z)) / alpha)

    while True:
        penalty_slope = np.tanh(alpha * x / 2)
        x, t = take_smoothed_step(
            loss, x, penalty, lam * penalty_slope, lam * alpha * (1 - penalty_slope**2) / 2
        )
        alpha = alpha * (1.5 if t == 1 else growth_after_backtracking)
        yield x


def log_norm(loss, lam, x):
    start = 0.01 * compute_lengths(loss, lam, x)
    mu = np.mean(lam * start) / 5e4

    def penalty(z):
        return lam @ abs(z) - mu * np.log(z * z).sum()

    yield (x := np.where(x, x, start))
    while True:
        x, _ = take_smoothed_step(loss, x, penalty, lam * np.sign(x) - 2 * mu / x, 2 * mu / x**2)
        yield x


def join_halves(u):
    return np.subtract(*np.split(u, 2))


def take_barrier_step(loss, lam, u, mu, barrier_curvature):
    """Step in all split variables. Returns u, its direction, and whether no trial failed."""
    g, H = loss(join_halves(u))[1], loss.hess(join_halves(u))
    K = np.block([[H, -H], [-H, H]])
    d = np.linalg.solve(K + np.diag(barrier_curvature), mu / u - np.r_[lam + g, lam - g])

    def penalty(z):
        return np.r_[lam, lam] @ z - mu * np.log(z).sum()

    new, t = search_armijo(
        loss, penalty, make_ray(u, d), find_interior_step(u, d), to_x=join_halves
    )
    return new, d, t == find_interior_step(u, d)


def find_interior_step(u, d):
    return min(1, 0.99 * np.min(-u[d < 0] / d[d < 0], initial=np.inf))


def log_barrier(loss, lam, x):
    start = 0.01 * compute_lengths(loss, lam, x)
    u, mu = np.r_[x, -x].clip(0) + np.r_[start, start], 2 * np.mean(lam * start)
    while True:
        u, _, is_full_step = take_barrier_step(loss, lam, u, mu, mu / u**2)
        mu /= 1.5 if is_full_step else 1.25
        yield join_halves(u)


def interior_point(loss, lam, x):
    u, v = (
        np.r_[x, -x].clip(0) + np.tile(0.01 * compute_lengths(loss, lam, x), 2),
        0.01 * np.r_[lam, lam],
    )
    while True:
        mu = 0.1 * np.mean(u * v)
        new, d, _ = take_barrier_step(loss, lam, u, mu, v / u)
        change = mu / u - v - v / u * d
        u, v = new, v + find_interior_step(v, change) * change
        yield join_halves(u)


def fista(loss, lam, x):
    """Its initial estimate of L is that of a start away from zero."""
    L, y, t = x @ (loss(x)[1] - loss(0 * x)[1]) / (x @ x), x, 1
    while True:
        value, g = loss(y)
        while True:
            z = np.sign(y - g / L) * (abs(y - g / L) - lam / L).clip(0)
            if loss(z)[0] <= value + g @ (z - y) + L / 2 * (z - y) @ (z - y):
                break
            L *= 2
        next_t = (1 + np.sqrt(1 + 4 * t * t)) / 2
        x, y, t, L = z, z + (t - 1) / next_t * (z - x), next_t, 0.9 * L
        yield x
