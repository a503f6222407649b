"""Studies of large data: threads, many rows, memory maps and Dask."""
