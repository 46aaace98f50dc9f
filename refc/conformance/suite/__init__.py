"""The conformance suite generates test cases for the ops of StableHLO and CHLO, and runs them.

A `case` is one op on one dtype in one corner, such as NaN or empty. `algebra`, `control`,
`conversions`, `elementwise`, `indexing`, `movement` and `reductions` generate them, with expected
results from NumPy. `precision` and `large` add the corners of those names. `catalog` selects cases,
`program` batches them, and `running` judges an engine.
"""
