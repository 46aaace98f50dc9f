"""The parser of MLIR text. Each of its four classes extends the one before: `builtin`, `ops`,
`bounded` and `legacy`.
"""
