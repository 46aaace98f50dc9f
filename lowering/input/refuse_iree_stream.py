"""Refuses to compile IREE's stream IR, which only the interpreter runs.

Its executables work on bindings of untyped bytes, while refc's code generators start from
functions of tensors. Stream IR that refc has printed skips this pass.
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects.core.op import walk


def refuse_iree_stream(module: ModuleOp) -> None:
    """Refuses stream IR that refc's own passes have not made."""
    for op in walk(module):
        if op.dialect_name() == "stream":
            cause = "run it with --target=reference, or compile what IREE prints up to flow"
            raise op.error(f"is of IREE's stream level, which refc only interprets; {cause}")
