"""This package serves `refc diff` and `refc reduce`, which explain an engine's wrong results.

`verdict` decides whether the engine is at fault, and asks `rounding` which differences are
harmless, by runs with `noise`. `locate` finds the op at fault, and `reducer` shrinks
the program that shows it.
"""
