"""Model selection: folds, cross-validation and scoring."""
