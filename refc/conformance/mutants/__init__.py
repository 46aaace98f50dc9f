"""This package scores the suite by mutation: it counts the faulty engines that the suite catches.

A `mutant` is the reference interpreter with one fault of a kind that back ends have. It may lose
`precision`, go wrong in its `tiling`, or mistake the meaning of `arithmetic` or of `structure`.
`scoring` runs the suite on each.
"""
