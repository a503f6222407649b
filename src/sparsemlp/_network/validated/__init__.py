"""The default trainer, in which out-of-fold loss makes every choice.

It fits a constant, the linear model, an additive model and several minibatch networks on the same
folds, blends them, and prunes the blend to one network with an L1 penalty.
"""
