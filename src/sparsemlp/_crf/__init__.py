"""A conditional random field on the grid of an image."""
