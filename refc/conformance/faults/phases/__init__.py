"""This package finds the phase or pass of IREE after which a program means something else.

`dumps.py` and `logs.py` list the IR that IREE has printed, `search.py` interprets and judges it,
`suspects.py` finds the op or dispatch that goes wrong in a dump, and `kernels.py` finds the
dispatch whose compiled code is wrong.
"""
