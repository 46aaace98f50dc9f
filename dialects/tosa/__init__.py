"""TOSA 1.0. Each op on tensors has a NumPy meaning that shares no formula with its lowering.

`reading/tosa.py` brings the older spellings into this form.
"""
