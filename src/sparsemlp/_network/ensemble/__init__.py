"""Ensembles: several groups of the default trainer's members, weighted by out-of-fold loss.

`recipes` lists the groups, and `training` trains and blends them. `members` converts the blend to
the networks that the estimators keep, and `distillation` to the one network of `n_networks`.
"""
