"""X in each of its storage forms, and products with it."""
