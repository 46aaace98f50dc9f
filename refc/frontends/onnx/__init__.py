"""This package lowers an ONNX model to StableHLO.

The `onnx` package parses the model and supplies each op's schema. `walk` visits the nodes in order,
and applies the rule of each from `rules/`. An op without a rule is expanded into the function by
which ONNX defines it. `folding` turns arithmetic on shapes into index arithmetic on the way.
"""
