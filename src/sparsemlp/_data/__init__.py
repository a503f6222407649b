"""Data input: from the user's table to the encoded rows that a model is fitted to."""
