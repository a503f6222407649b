"""Benchmarks of intervals, quantiles, prediction sets and interactions."""
