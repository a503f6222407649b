"""The smooth part of each optimization problem."""
