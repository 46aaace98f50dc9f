"""This package writes mathematical functions as formulas over the scalar primitives."""
