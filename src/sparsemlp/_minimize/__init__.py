"""L1-penalised minimisation of any smooth loss."""
