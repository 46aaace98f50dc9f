"""The target `c`. This file imports nothing, so that the driver loads without the compiler."""
