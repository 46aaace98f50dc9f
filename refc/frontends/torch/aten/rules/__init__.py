"""Defines what each ATen op means, in a file for each family. See `registry` for their form."""
