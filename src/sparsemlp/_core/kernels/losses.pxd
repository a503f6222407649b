# The value, gradient and curvature of each loss, as functions of the prediction.

from cython cimport floating
from libc.math cimport fabs

from sparsemlp._core.kernels.dispatch cimport LossKind, LossTile
from sparsemlp._core.kernels.elementary cimport clip, exp, horner_step, log1p, sum_products


cdef enum:
    BATCH_ROWS = 256  # rows whose intermediate values are kept on the stack


cdef inline double compute_scaled_tail(double z) noexcept nogil:
    """Return e^(z²/2) Φ(-z) for z >= 0, with a relative error of 1e-15.

    The polynomial interpolates (1 + z) times this at the Chebyshev points of (z - 5) / (z + 5), as
    in Shepherd and Laframboise (1981).
    """
    cdef double inverse = 1 / ((z + 5) * (z + 1))
    cdef double q = (z - 5) * (z + 1) * inverse
    cdef double s = 2.3024606783118014e-09
    s = horner_step(horner_step(s, q, 2.073662750040497e-09), q, -2.5968687674955503e-08)
    s = horner_step(horner_step(s, q, -2.259203483500774e-08), q, 1.8959363906611324e-07)
    s = horner_step(horner_step(s, q, 1.229141439739449e-07), q, -1.301884245997781e-06)
    s = horner_step(horner_step(s, q, -6.620403698987988e-08), q, 9.056851908150505e-06)
    s = horner_step(horner_step(s, q, -9.898318575913656e-06), q, -5.3606562714923135e-05)
    s = horner_step(horner_step(s, q, 0.00018233490984533469), q, 7.791380510422396e-06)
    s = horner_step(horner_step(s, q, -0.0016760725087475205), q, 0.006522000694585162)
    s = horner_step(horner_step(s, q, -0.01517041538194447), q, 0.024536963242002205)
    s = horner_step(horner_step(s, q, -0.026401042967630357), q, 0.010002352385268561)
    s = horner_step(horner_step(s, q, 0.031030368425996862), q, -0.09155228183400914)
    return horner_step(s, q, 0.46151582985003764) * (z + 5) * inverse


cdef inline double evaluate_probit(double margin, double* ratio, double* curvature) noexcept nogil:
    """Return -log Φ(margin). Its derivative is -`ratio`, where ratio = pdf(margin) / Φ(margin)."""
    cdef bint is_negative = margin < 0
    cdef double half_square = 0.5 * margin * margin
    cdef double e = exp(-half_square)
    cdef double scaled = compute_scaled_tail(-margin if is_negative else margin)
    cdef double tail = e * scaled
    cdef double inverse = 1 / (scaled if is_negative else 1 - tail)
    cdef double inverse_square = 0.5 / half_square

    ratio[0] = 0.3989422804014327 * inverse * (1 if is_negative else e)
    # For a very negative margin, ratio + margin cancels, so its asymptotic series is used.
    cdef double asymptotic_curvature = (
        1 + inverse_square * (inverse_square * (6 - 50 * inverse_square) - 1)
    )
    curvature[0] = asymptotic_curvature if margin < -100 else ratio[0] * (ratio[0] + margin)
    cdef double log_term = log1p(inverse * (1 - scaled if is_negative else tail))
    return (half_square if is_negative else 0) + log_term


cdef inline floating evaluate_pointwise(
    LossKind kind, floating f, floating y, floating delta, floating parameter,
    floating* gradient, floating* curvature,
) noexcept nogil:
    """Return the loss of the prediction f for the target y, which is ±1 for classification."""
    cdef floating zero = 0, half = 0.5, one = 1
    cdef floating residual = f - y
    cdef floating margin = y * f
    cdef floating e, p
    cdef double value, ratio, probit_curvature

    if kind == LossKind.PROBIT:
        value = evaluate_probit(margin, &ratio, &probit_curvature)
        gradient[0] = -y * <floating>ratio
        curvature[0] = <floating>probit_curvature
        return <floating>value

    if kind == LossKind.SQUARED_HINGE:
        e = zero if margin > one else one - margin
        gradient[0] = -y * (e + e)
        curvature[0] = zero if margin > one else one + one
        return e * e

    if kind == LossKind.HUBER:
        e = clip(residual, -delta, delta)
        gradient[0] = e
        curvature[0] = one if e == residual else zero
        return e * (residual - half * e)

    if kind == LossKind.QUANTILE:
        # The pinball loss averaged over shifts of y by up to delta, minus its minimum.
        e = clip(residual * (half / delta), -half, half)
        p = half - parameter
        gradient[0] = e + p
        curvature[0] = half / delta if -delta <= residual <= delta else zero
        return (e + p) * (residual + delta * (p - e))

    if kind == LossKind.GAMMA:
        e = y * exp(-f)
        gradient[0] = one - e
        curvature[0] = e
        return f + e

    if kind == LossKind.TWEEDIE:
        # The power is strictly between 1 and 2.
        p = exp((one + one - parameter) * f)
        e = y * exp((one - parameter) * f)
        gradient[0] = p - e
        curvature[0] = (one + one - parameter) * p + (parameter - one) * e
        return p * (one / (one + one - parameter)) + e * (one / (parameter - one))

    if kind == LossKind.POISSON:
        e = exp(f)
        gradient[0] = e - y
        curvature[0] = e
        return e - margin

    if kind == LossKind.LOGISTIC:
        e = exp(margin if margin < zero else -margin)
        p = one / (one + e)
        gradient[0] = -y * p * (one if margin < zero else e)
        curvature[0] = e * p * p
        return log1p(e) - (margin if margin < zero else zero)

    gradient[0] = residual
    curvature[0] = one
    return half * residual * residual


cdef inline void damp_row_curvatures(const LossTile* tile, double damping) noexcept nogil:
    """Increase the curvature of the rows where the loss is almost linear only locally.

    Undamped Newton steps overshoot there. This is Levenberg damping per row, on a float64 tile. At
    a `damping` of 1, a robust loss gets the curvature of its majorizing parabola.
    """
    cdef const double* f = <const double*>tile.predictions
    cdef const double* w = <const double*>tile.weights
    cdef const double* y = <const double*>tile.targets
    cdef const double* gradients = <const double*>tile.gradients
    cdef double* h = <double*>tile.curvatures
    cdef double delta = tile.delta
    cdef double damping_width = damping * delta
    cdef double numerator
    cdef Py_ssize_t i, _output
    cdef Py_ssize_t n = tile.n_rows

    for _output in range(tile.n_outputs):
        if tile.kind == LossKind.HUBER or tile.kind == LossKind.QUANTILE:
            numerator = damping_width if tile.kind == LossKind.HUBER else 0.5 * damping
            for i in range(n):
                h[i] = w[i] * numerator / (damping_width + max(fabs(f[i] - y[i]) - delta, 0))
        elif tile.kind == LossKind.SQUARED_HINGE:
            for i in range(n):
                h[i] = 0.2 * w[i] * damping / (0.1 * damping + max(y[i] * f[i] - 1, 0))
        else:
            for i in range(n):
                h[i] = max(h[i], 0.3 * damping * fabs(gradients[i]))
        f += tile.stride
        gradients += tile.stride
        h += tile.stride
        y += tile.target_stride


cdef inline double sum_separable_loss(
    LossKind kind, const LossTile* tile, Py_ssize_t start, Py_ssize_t n, const floating* weights
) noexcept nogil:
    """Return a loss that is a sum over outputs, on the n rows from `start`."""
    cdef floating[BATCH_ROWS] values, unweighted_curvatures
    cdef floating gradient
    cdef floating delta = <floating>tile.delta
    cdef floating parameter = <floating>tile.parameter
    cdef const floating* predictions
    cdef const floating* targets
    cdef floating* out
    cdef Py_ssize_t i, output, offset
    cdef double value = 0

    for output in range(tile.n_outputs):
        offset = output * tile.stride + start
        predictions = <const floating*>tile.predictions + offset
        targets = <const floating*>tile.targets + output * tile.target_stride + start
        out = <floating*>tile.gradients + offset
        for i in range(n):
            values[i] = evaluate_pointwise(
                kind, predictions[i], targets[i], delta, parameter, &gradient,
                &unweighted_curvatures[i],
            )
            out[i] = weights[i] * gradient
        value += sum_products(n, &values[0], weights)
        if tile.curvatures != NULL:
            out = <floating*>tile.curvatures + offset
            for i in range(n):
                out[i] = weights[i] * unweighted_curvatures[i]
    return value


cdef inline double sum_softmax_loss(
    const LossTile* tile, Py_ssize_t start, Py_ssize_t n, const floating* weights
) noexcept nogil:
    """Return the cross-entropy on the n rows from `start`.

    The incorrect classes are summed separately, so a loss near zero keeps its relative accuracy.
    """
    cdef floating[BATCH_ROWS] max_scores, label_scores, other_class_sums, inverse, losses
    cdef const floating* labels = <const floating*>tile.targets + start
    cdef const floating* scores = <const floating*>tile.predictions + start
    cdef floating* gradients = <floating*>tile.gradients + start
    cdef floating* curvatures
    cdef floating label, e, p, zero = 0, one = 1
    cdef Py_ssize_t i, k, offset

    for i in range(n):
        max_scores[i] = scores[i]
        label_scores[i] = scores[i]
        other_class_sums[i] = 0

    for k in range(1, tile.n_outputs):
        offset = k * tile.stride
        label = <floating>k
        for i in range(n):
            e = scores[offset + i]
            p = label_scores[i]
            max_scores[i] = e if e > max_scores[i] else max_scores[i]
            label_scores[i] = e if labels[i] == label else p

    for k in range(tile.n_outputs):
        offset = k * tile.stride
        label = <floating>k
        for i in range(n):
            e = exp(scores[offset + i] - max_scores[i])
            gradients[offset + i] = e
            other_class_sums[i] += zero if labels[i] == label else e

    for i in range(n):
        e = exp(label_scores[i] - max_scores[i])
        inverse[i] = one / (e + other_class_sums[i])
        losses[i] = max_scores[i] - label_scores[i] + log1p((e - one) + other_class_sums[i])

    for k in range(tile.n_outputs):
        offset = k * tile.stride
        label = <floating>k
        if tile.curvatures != NULL:
            curvatures = <floating*>tile.curvatures + start + offset
            for i in range(n):
                p = gradients[offset + i] * inverse[i]
                e = other_class_sums[i] * inverse[i]
                curvatures[i] = weights[i] * p * (e if labels[i] == label else one - p)
        for i in range(n):
            e = gradients[offset + i]
            p = -other_class_sums[i]
            gradients[offset + i] = weights[i] * inverse[i] * (p if labels[i] == label else e)
    return sum_products(n, &losses[0], weights)


cdef inline double sum_loss(const LossTile* tile, const floating* weights) noexcept nogil:
    """Return the tile's loss. Each branch passes a constant kind, so its loop has no branch."""
    cdef double value = 0
    cdef Py_ssize_t n, start = 0
    while start < tile.n_rows:
        n = min(<Py_ssize_t>BATCH_ROWS, tile.n_rows - start)
        if tile.kind == LossKind.SOFTMAX:
            value += sum_softmax_loss(tile, start, n, weights + start)
        elif tile.kind == LossKind.LOGISTIC:
            value += sum_separable_loss(LossKind.LOGISTIC, tile, start, n, weights + start)
        elif tile.kind == LossKind.POISSON:
            value += sum_separable_loss(LossKind.POISSON, tile, start, n, weights + start)
        elif tile.kind == LossKind.GAMMA:
            value += sum_separable_loss(LossKind.GAMMA, tile, start, n, weights + start)
        elif tile.kind == LossKind.TWEEDIE:
            value += sum_separable_loss(LossKind.TWEEDIE, tile, start, n, weights + start)
        elif tile.kind == LossKind.QUANTILE:
            value += sum_separable_loss(LossKind.QUANTILE, tile, start, n, weights + start)
        elif tile.kind == LossKind.HUBER:
            value += sum_separable_loss(LossKind.HUBER, tile, start, n, weights + start)
        elif tile.kind == LossKind.PROBIT:
            value += sum_separable_loss(LossKind.PROBIT, tile, start, n, weights + start)
        elif tile.kind == LossKind.SQUARED_HINGE:
            value += sum_separable_loss(LossKind.SQUARED_HINGE, tile, start, n, weights + start)
        else:
            value += sum_separable_loss(LossKind.SQUARED, tile, start, n, weights + start)
        start += n
    return value
