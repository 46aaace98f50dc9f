"""These mutants compute with fewer bits than the program's types have."""

from typing import Any

import numpy as np

from refc.conformance.mutants.mutant import Site, mutant
from refc.elements import Array

_BF16, _TF32, _F32 = 8, 11, 24  # These are the bits of each type's significand. f16 has tf32's.


def _kept(x: Array, bits: int) -> Array:
    """Rounds to a significand of so many bits."""
    if x.dtype.kind == "c":
        return np.asarray(_kept(x.real, bits) + 1j * _kept(x.imag, bits))
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits))


def _on_rounded(site: Site, bits: int) -> Array:
    return site.result(*(_kept(x, bits) if x.dtype.kind in "fc" else x for x in site.operands))


@mutant("dot_general dot convolution", "f32")
def multiplies_in_bf16(site: Site, *_: Array) -> Any:
    return _on_rounded(site, _BF16)


@mutant("dot_general convolution einsum", "f32")
def multiplies_in_tf32(site: Site, *_: Array) -> Any:
    return _on_rounded(site, _TF32)


@mutant("dot_general", "f32")
def multiplies_in_three_passes_of_bf16(site: Site, *_: Array) -> Any:
    return _on_rounded(site, 2 * _BF16)


@mutant("dot_general", "f32")
def packs_only_the_weights_in_bf16(site: Site, x: Array, y: Array) -> Any:
    return site.result(x, _kept(y, _BF16))


@mutant("dot_general convolution", "f32")
def takes_tf32_only_when_large(site: Site, x: Array, y: Array) -> Any:
    return _on_rounded(site, _TF32) if min(x.size, y.size) > 4096 else None


@mutant("dot_general", "complex<f32>")
def multiplies_complex_parts_in_tf32(site: Site, *_: Array) -> Any:
    return _on_rounded(site, _TF32)


@mutant("dot_general convolution reduce scatter multiply sqrt tanh fft cholesky", "f64")
def demotes_f64_to_f32(site: Site, *_: Array) -> Any:
    return _kept(_on_rounded(site, _F32), _F32)


@mutant("dot_general convolution reduce reduce_window scatter", "f32")
def accumulates_in_f16(site: Site, *_: Array) -> Any:
    return _kept(site.result(), _TF32) if "maximum" not in str(site.op) else None


@mutant("dot_general", "bf16")
def rounds_a_wider_result_to_bf16(site: Site, *_: Array) -> Any:
    return _kept(site.result(), _BF16)


@mutant("dot_general convolution", "i8")
def accumulates_in_saturating_i16(site: Site, *_: Array) -> Any:
    return site.result().astype(np.int64).clip(-(2**15), 2**15 - 1)


@mutant("dot_general divide", "i32")
def goes_through_f32(site: Site, *_: Array) -> Any:
    return _kept(site.result(), _F32)


@mutant("dot_general reduce multiply", "i64")
def narrows_i64_to_i32(site: Site, *_: Array) -> Any:
    return site.result().astype(np.int32) if "add" in str(site.op) or not site.op.regions else None


@mutant("divide", "f32")
def multiplies_by_the_reciprocal(site: Site, x: Array, y: Array) -> Any:
    return x * (np.float32(1) / y)


@mutant("rsqrt", "f32")
def takes_the_hardware_estimate(site: Site, x: Array) -> Any:
    return _kept(site.result(), _TF32)


@mutant("exponential logistic", "f32")
def computes_in_f16(site: Site, x: Array) -> Any:
    return _kept(_on_rounded(site, _TF32), _TF32)


@mutant("exponential_minus_one", "f32")
def subtracts_one_afterwards(site: Site, x: Array) -> Any:
    return np.where(x == 0, x, np.exp(x) - np.float32(1))


@mutant("log_plus_one", "f32")
def adds_one_first(site: Site, x: Array) -> Any:
    return np.where(x == 0, x, np.log(x + np.float32(1)))


@mutant("sine", "f32")
def reduces_its_argument_by_a_rounded_pi(site: Site, x: Array) -> Any:
    return np.sin(np.fmod(x, np.float32(2 * np.pi)))


@mutant("constant", "f64")
def stores_constants_as_f32(site: Site) -> Any:
    return site.result().astype(np.float32)


@mutant("convert", "i64")
def converts_through_i32(site: Site, x: Array) -> Any:
    return site.result(x.astype(np.int32)) if site.result().dtype.kind == "f" else None


@mutant("add multiply", "f32")
def flushes_subnormals(site: Site, *_: Array) -> Any:
    result = site.result()
    return np.where(abs(result) < np.finfo(np.float32).smallest_normal, 0 * result, result)


@mutant("add", "bf16")
def truncates_instead_of_rounding(site: Site, x: Array, y: Array) -> Any:
    wide = x.astype(np.float32) + y.astype(np.float32)
    return (wide.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
