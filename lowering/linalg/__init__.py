"""From StableHLO to loops over tensors."""
