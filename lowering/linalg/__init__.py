"""This package holds the linalg phase: its passes, the lowering of each op, and the builder."""
