"""The GPU devices. One replay serves all; a driver only moves bytes and launches kernels."""
