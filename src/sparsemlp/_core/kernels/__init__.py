"""The vectorized loops, and the selection among their builds."""
