"""The forward and backward passes of a network, its loss and its curvature."""
