from sparsemlp._validation import Array

NEAREST_KNOT_BOUNDARY: float

def compute_knots(sorted_values: Array, max_segments: int) -> Array: ...
