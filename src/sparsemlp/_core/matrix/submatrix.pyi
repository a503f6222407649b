from sparsemlp._validation import Array

def find_selected_entries(
    rows: Array, starts: Array, stops: Array, row_mask: Array
) -> tuple[Array, Array]: ...
