"""The counts that bound the cost of an estimate, for both trainers."""

# Fewer distinct rows than this cannot be validated.
MIN_VALIDATED_ROWS = 10
# A fold validates on at most this many rows.
MAX_VALIDATION_ROWS = 1 << 14
# Covariances, medians and the comparison of units come from this many rows.
SAMPLE_ROWS = 2048
# Curvatures, tests and the statistics of intervals come from this many rows.
LARGE_SAMPLE_ROWS = 4096
# A covariance matrix is decomposed up to this size. A larger one is approximated by its diagonal.
MAX_COVARIANCE_SIZE = 512
# With this many rows for each input, a linear fit needs no selection and is well conditioned.
TALL_ROWS_PER_INPUT = 25
# Backfitting and the blend stop at convergence, or after this many iterations.
MAX_ITERATIONS = 30
