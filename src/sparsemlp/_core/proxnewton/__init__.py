"""The working-set proximal Newton solver for linear models."""
