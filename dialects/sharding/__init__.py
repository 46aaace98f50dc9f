"""These ops and attributes say how tensors are divided among ranks."""
