"""A fitted model as plain data: its forward pass, explanations and intervals."""
