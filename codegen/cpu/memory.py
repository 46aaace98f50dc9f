"""This module defines the intrinsics that touch memory, with the atomics that the replay needs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from refc.abi.bindings import MOST_ARGUMENTS
from refc.codegen.cpu.language import REAL_ELEMENTS, intrinsic
from refc.codegen.cpu.numba_target import Overload
from refc.codegen.cpu.numba_types import (
    IRBuilder,
    IRValue,
    Lanes,
    Pointer,
    call_llvm,
    coerce,
    lanes_in,
)
from refc.dialects.core.types import BOOL, ELEMENTS, ElementType

_I32, _I64, _VOID = cgutils.int32_t, ir.IntType(64), ir.VoidType()
# Arguments are read where they lie, and a checkpoint may be mapped at an odd address.
_ALIGNMENT = 1


class _Access:
    """A load or a store of lanes, at one offset or at a vector of them, and perhaps masked."""

    def __init__(
        self, b: IRBuilder, pointer: Pointer, count: int, base: IRValue, offset: IRValue
    ) -> None:
        self.b, self.is_boolean = b, pointer.element is BOOL
        self.type = Lanes(ELEMENTS["ui8"] if self.is_boolean else pointer.element, count)
        self.is_scattered = isinstance(offset.type, ir.VectorType)
        if self.is_scattered:
            # llvmlite has no vector form of this instruction, so a scalar one is widened.
            self.address = b.gep(base, [_I64(0)])
            self.address.indices, self.address.type = [offset], ir.VectorType(base.type, count)
        else:
            self.address = b.bitcast(b.gep(base, [offset]), self.type.native.as_pointer())

    def _masked(self, operation: str) -> str:
        """Returns the name of LLVM's masked intrinsic for this access."""
        pointers = f"v{self.type.count}p0" if self.is_scattered else "p0"
        return f"llvm.masked.{operation}.{self.type.suffix}.{pointers}"

    def _place(self, mask: IRValue | None) -> tuple[IRValue, IRValue, IRValue]:
        """Returns the address, the alignment and the mask, as those intrinsics take them."""
        flags = cgutils.true_bit if mask is None else mask
        return self.address, _I32(_ALIGNMENT), coerce(self.b, flags, Lanes(BOOL, self.type.count))

    def load(self, mask: IRValue | None) -> IRValue:
        b, zero = self.b, ir.Constant(self.type.native, None)
        if mask is None and not self.is_scattered:
            value = b.load(self.address, align=_ALIGNMENT)
        elif self.type.count == 1:
            spare = cgutils.alloca_once_value(b, zero)
            value = b.load(b.select(mask, self.address, spare), align=_ALIGNMENT)
        else:
            name = self._masked("gather" if self.is_scattered else "load")
            value = call_llvm(b, name, self.type.native, *self._place(mask), zero)
        return b.icmp_unsigned("!=", value, zero) if self.is_boolean else value

    def store(self, value: IRValue, mask: IRValue | None) -> None:
        b = self.b
        value = b.zext(value, self.type.native) if self.is_boolean else value
        if self.type.count == 1 or (mask is None and not self.is_scattered):
            with b.if_then(cgutils.true_bit if mask is None else mask):
                b.store(value, self.address, align=_ALIGNMENT)
        else:
            whole = value if self.type.is_native_float else _fenced(b, value)
            name = self._masked("scatter" if self.is_scattered else "store")
            call_llvm(b, name, _VOID, whole, *self._place(mask))


def _fenced(b: IRBuilder, integers: IRValue) -> IRValue:
    """Returns the same vector, but hides from LLVM how it was made.

    LLVM 22.1 folds a truncation into a masked store, and if the mask then leaves one lane, stores
    that lane at its old width, over its neighbours (llvm-project 179489). The fence takes only
    floats.
    """
    bits = ir.IntType(integers.type.count * integers.type.element.width)
    count = -(-bits.width // 32)
    padded, floats = ir.IntType(32 * count), ir.VectorType(ir.FloatType(), count)
    before = b.bitcast(b.zext(b.bitcast(integers, bits), padded), floats)
    after = call_llvm(b, f"llvm.arithmetic.fence.v{count}f32", floats, before)
    return b.bitcast(b.trunc(b.bitcast(after, padded), bits), integers.type)


def _load(pointer: Pointer, offset: Any, count: Any, *mask: Any) -> Overload:
    def write(
        b: IRBuilder, base: IRValue, at: IRValue, _: IRValue, flags: IRValue = None
    ) -> IRValue:
        return _Access(b, pointer, count.literal_value, base, at).load(flags)

    return Lanes(pointer.element, count.literal_value).numba, write


def _store(pointer: Pointer, offset: Any, value: Any, *mask: Any) -> Overload:
    def write(
        b: IRBuilder, base: IRValue, at: IRValue, stored: IRValue, flags: IRValue = None
    ) -> None:
        _Access(b, pointer, lanes_in(value).count, base, at).store(stored, flags)

    return types.void, write


load, masked_load = intrinsic(_load, "load"), intrinsic(_load, "masked_load")
store, masked_store = intrinsic(_store, "store"), intrinsic(_store, "masked_store")


@intrinsic
def advance(pointer: Pointer, offset: Any) -> Overload:
    return pointer, lambda b, base, by: b.gep(base, [by])


def _define_view(element: ElementType) -> None:
    def view(source: Any) -> Overload:
        """Casts another pointer, or an address."""
        to = Pointer(element)
        cast = "bitcast" if isinstance(source, Pointer) else "inttoptr"
        return to, lambda b, value: getattr(b, cast)(value, to.native)

    intrinsic(view, f"{element}_at")


for _element in REAL_ELEMENTS:
    _define_view(_element)


@intrinsic
def prefetch(pointer: Pointer, offset: Any) -> Overload:
    def write(b: IRBuilder, base: IRValue, at: IRValue) -> None:
        address = b.bitcast(b.gep(base, [at]), cgutils.voidptr_t)
        read, into_l2, data = _I32(0), _I32(2), _I32(1)
        call_llvm(b, "llvm.prefetch.p0", _VOID, address, read, into_l2, data)

    return types.void, write


@intrinsic
def address_of(pointer: Pointer) -> Overload:
    return types.int64, lambda b, value: b.ptrtoint(value, _I64)


@intrinsic
def acquire(pointer: Pointer, offset: Any) -> Overload:
    return types.int64, lambda b, base, at: b.load_atomic(b.gep(base, [at]), "acquire", 8)


@intrinsic
def release(pointer: Pointer, offset: Any, value: Any) -> Overload:
    return types.void, lambda b, base, at, x: b.store_atomic(x, b.gep(base, [at]), "release", 8)


@intrinsic
def fetch_add(pointer: Pointer, offset: Any, value: Any) -> Overload:
    return types.int64, lambda b, base, at, x: b.atomic_rmw("add", b.gep(base, [at]), x, "acq_rel")


@intrinsic
def relax() -> Overload:
    """Tells the core that it is spinning. The toolchain defines it for each architecture."""
    return types.void, lambda b: call_llvm(b, "refc_relax", _VOID)


def _call_at(b: IRBuilder, result: Any, address: IRValue, *arguments: IRValue) -> IRValue:
    signature = ir.FunctionType(result, [_I64] * len(arguments))
    return b.call(b.inttoptr(address, signature.as_pointer()), arguments)


@intrinsic
def call_address(address: Any, first: Any, second: Any) -> Overload:
    """Calls a C function with two words, which it may ignore, and returns its result."""
    return types.int64, lambda b, *values: _call_at(b, _I64, *values)


@intrinsic
def run_kernel(kernel: Any, task: Any, scratch: Any, arguments: Any) -> Overload:
    return types.void, lambda b, *values: _call_at(b, _VOID, *values)


@intrinsic
def call_with_words(address: Any, words: Pointer) -> Overload:
    """Calls a C function with MOST_ARGUMENTS words. In C, the caller removes any it ignores."""

    def write(b: IRBuilder, target: IRValue, table: IRValue) -> None:
        _call_at(
            b, _VOID, target, *(b.load(b.gep(table, [_I64(n)])) for n in range(MOST_ARGUMENTS))
        )

    return types.void, write
