"""Tells the terms of a sum of products from the fused multiply-adds that formulas rely on."""

from refc.dialects import kernel
from refc.dialects.upstream import arith


def adds_to_a_sum(op: arith.Arithmetic) -> bool:
    """Whether it only adds a product to a variable, so that a device's own fma will do."""
    if op.primitive != "fma":
        return False
    source, user = op.arguments[2].owner, op.result.get_user_of_unique_use()
    if not (isinstance(source, kernel.Get) and isinstance(user, kernel.Set)):
        return False
    return source.variable is user.variable
