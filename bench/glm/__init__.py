"""Benchmarks of the Gamma, Tweedie, quantile and Cox losses, and of several targets."""
