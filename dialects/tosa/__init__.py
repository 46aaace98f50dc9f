"""This package defines TOSA 1.0. Its NumPy meanings share no formula with what is compiled.

The read phase brings the older spellings into this form.
"""
