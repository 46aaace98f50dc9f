"""The `cpu` device."""
