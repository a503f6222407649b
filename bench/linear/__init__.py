"""The linear models against their baselines. See docs/linear-benchmarks.md."""
