"""This is the target `c`. It imports nothing, so that the driver loads without the compiler."""
