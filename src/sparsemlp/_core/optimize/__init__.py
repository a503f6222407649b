"""The components that solvers share: problems, penalties, line searches and curvature models."""
