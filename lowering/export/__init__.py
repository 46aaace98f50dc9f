"""These passes respell the linalg level as other compilers read it, just before it is printed."""

from xdsl.dialects.builtin import ModuleOp

# This attribute of the module lets printed IR be compiled further.
LAST_PASS = "refc.last_pass"


def mark_as_input(module: ModuleOp) -> None:
    """Makes the printed module start from the first pass when it is read."""
    module.attributes.pop(LAST_PASS, None)
