"""This module writes the primitives that processors have as LLVM instructions.

Each is defined for all operands, as its primitive is, where LLVM would leave some undefined.
"""

from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from refc.codegen.cpu.numba_types import IRBuilder, IRValue, Lanes, call_llvm
from refc.dialects.core.types import BOOL, I32

# An instruction takes a builder, the operands' type, and the operands.
Instruction = Callable[..., IRValue]


def _plain(on_floats: str, on_integers: str) -> Instruction:
    return lambda b, t, *xs: getattr(b, on_floats if t.element.is_float else on_integers)(*xs)


def _llvm_intrinsic(*extra: IRValue, **names: str) -> Instruction:
    """Returns a call of the intrinsic that `names` has for the kind of element.

    On integers, it also takes the `extra` arguments.
    """

    def write(b: IRBuilder, t: Lanes, *xs: IRValue) -> IRValue:
        name = next(name for kinds, name in names.items() if t.element.kind in kinds)
        flags = () if t.element.is_float else extra
        return call_llvm(b, f"llvm.{name}.{t.suffix}", t.native, *xs, *flags)

    return write


def _compare(symbol: str) -> Instruction:
    def write(b: IRBuilder, t: Lanes, x: IRValue, y: IRValue) -> IRValue:
        if t.element.is_float:
            return (b.fcmp_unordered if symbol == "!=" else b.fcmp_ordered)(symbol, x, y)
        return (b.icmp_signed if t.element.kind == "i" else b.icmp_unsigned)(symbol, x, y)

    return write


def _division(is_remainder: bool) -> Instruction:
    """Returns a division. Where LLVM leaves one undefined, it divides by 1 and mends the result."""

    def write(b: IRBuilder, t: Lanes, x: IRValue, y: IRValue) -> IRValue:
        if t.element.is_float:
            return b.fdiv(x, y)
        is_zero = is_avoided = b.icmp_signed("==", y, t.constant(0))
        if t.element.kind == "i":
            is_least = b.icmp_signed("==", x, t.constant(t.element.limits[0]))
            is_avoided = b.or_(is_zero, b.and_(is_least, b.icmp_signed("==", y, t.constant(-1))))
        name = ("s" if t.element.kind == "i" else "u") + ("rem" if is_remainder else "div")
        result = getattr(b, name)(x, b.select(is_avoided, t.constant(1), y))
        return b.select(is_zero, x if is_remainder else t.constant(-1), result)

    return write


def _shift(name: str) -> Instruction:
    def write(b: IRBuilder, t: Lanes, x: IRValue, count: IRValue) -> IRValue:
        last = t.constant(t.element.bits - 1)
        beyond = b.ashr(x, last) if name == "ashr" else t.constant(0)
        return b.select(b.icmp_unsigned("<=", count, last), getattr(b, name)(x, count), beyond)

    return write


INSTRUCTIONS: dict[str, Instruction] = {
    "add": _plain("fadd", "add"),
    "sub": _plain("fsub", "sub"),
    "mul": _plain("fmul", "mul"),
    "div": _division(is_remainder=False),
    "rem": _division(is_remainder=True),
    "max": _llvm_intrinsic(f="maximum", i="smax", u="umax"),
    "min": _llvm_intrinsic(f="minimum", i="smin", u="umin"),
    "and": _plain("", "and_"),
    "or": _plain("", "or_"),
    "xor": _plain("", "xor"),
    "shift_left": _shift("shl"),
    "shift_right_logical": _shift("lshr"),
    "shift_right_arithmetic": _shift("ashr"),
    "eq": _compare("=="),
    "ne": _compare("!="),
    "lt": _compare("<"),
    "le": _compare("<="),
    "gt": _compare(">"),
    "ge": _compare(">="),
    "neg": _plain("fneg", ""),
    "abs": _llvm_intrinsic(cgutils.false_bit, f="fabs", i="abs"),
    "popcount": _llvm_intrinsic(iu="ctpop"),
    "leading_zeros": _llvm_intrinsic(cgutils.false_bit, iu="ctlz"),
    "fma": _llvm_intrinsic(f="fma"),
    "copysign": _llvm_intrinsic(f="copysign"),
    "floor": _llvm_intrinsic(f="floor"),
    "ceil": _llvm_intrinsic(f="ceil"),
    "round_even": _llvm_intrinsic(f="roundeven"),
    "sqrt": _llvm_intrinsic(f="sqrt"),
}


def convert(b: IRBuilder, source: Lanes, to: Lanes, x: IRValue) -> IRValue:
    old, new = source.element, to.element
    if new is old:
        return x
    if new is BOOL:
        return INSTRUCTIONS["ne"](b, source, x, ir.Constant(source.native, None))
    if old.is_float and old.bits == 16:
        return b.fpext(b.bitcast(x, source.of(ir.HalfType())), to.native)
    if new.is_float and new.bits == 16:
        return b.bitcast(b.fptrunc(x, to.of(ir.HalfType())), to.native)
    if old.is_float and new.is_float:
        return (b.fpext if old.bits < new.bits else b.fptrunc)(x, to.native)
    if old.is_float:
        return _saturated(b, source, to, x)
    if new.is_float:
        return (b.sitofp if old.kind == "i" else b.uitofp)(x, to.native)
    widen = b.sext if old.kind == "i" else b.zext
    return (widen if old.bits < new.bits else b.trunc)(x, to.native)


def _saturated(b: IRBuilder, source: Lanes, to: Lanes, x: IRValue) -> IRValue:
    """Converts floats to the nearest integers in range toward zero, and NaN to 0.

    LLVM has an intrinsic for this, but on x86 it takes the lanes one at a time.
    """
    least, greatest = to.element.limits
    if to.element.bits < 32:
        integers = b.trunc(b.fptosi(x, Lanes(I32, to.count).native), to.native)
    else:
        integers = (b.fptosi if least else b.fptoui)(x, to.native)
    # Both limits are powers of two or 0, and so exact as floats.
    is_high = b.fcmp_ordered(">=", x, source.constant(float(greatest + 1)))
    is_low = b.fcmp_ordered("<=", x, source.constant(float(least)))
    integers = b.select(b.fcmp_unordered("uno", x, x), to.constant(0), integers)
    return b.select(is_high, to.constant(greatest), b.select(is_low, to.constant(least), integers))
