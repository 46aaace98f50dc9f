"""Exporters mix MLIR's `shape` dialect with StableHLO to compute sizes.

Each op states its meaning once, as a formula over index expressions. The interpreter applies it to
constants, which fold, and the lowering to the sizes that the host computes. A `!shape.shape` is a
vector of indices, a `!shape.size` an index, and a `!shape.witness` is true, or the call has ended.
"""
