"""Fitted transformations from the encoder's output to a model's inputs."""
