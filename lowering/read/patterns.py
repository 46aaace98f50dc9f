"""This module applies rewrite patterns, each of which builds the replacement for one op."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.verifier import verify
from refc.lowering.rewriting import replace

# A pattern inserts ops before the one that it is given, and returns a value for each result.
Patterns = Mapping[type[Op], Callable[[Any], Sequence[Value]]]


def apply_patterns(module: ModuleOp, patterns: Patterns) -> None:
    """Replaces each op that has a pattern. Inner ops go first, since a pattern may copy them."""
    matched = [op for op in reversed(walk(module)) if type(op) in patterns]
    if matched:
        verify(module)  # Nothing has verified the input yet, and patterns rely on the constraints.
    for op in matched:
        replace(op, patterns[type(op)](op))
