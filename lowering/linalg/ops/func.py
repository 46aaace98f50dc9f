"""A function that is only declared cannot be compiled."""

from typing import NoReturn

from refc.dialects.upstream.func import MissingBody
from refc.lowering.linalg.builder import Builder, lowers


@lowers(MissingBody)
def missing_body(op: MissingBody, b: Builder) -> NoReturn:
    """An error, since the program calls a function that it only declares."""
    raise op.refusal()
