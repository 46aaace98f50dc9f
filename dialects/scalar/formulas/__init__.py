"""Mathematical functions as formulas over scalar primitives, and the tools to write them."""
