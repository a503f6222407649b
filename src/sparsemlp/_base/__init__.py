"""What the linear models and the networks share as estimators."""
