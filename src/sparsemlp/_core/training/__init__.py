"""The compiled steps of the default trainer: minibatches, backfitting and pruning."""
