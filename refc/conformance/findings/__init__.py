"""This package writes up a fault of an engine, so that its makers can see it without refc.

`finding` names a fault, so that its duplicates are grouped. `folder` stores it and runs the
engine's own commands on it, and `report` describes it, with the `clauses` that it breaks.
A `campaign` does all that for each program of the fuzzer.
"""
