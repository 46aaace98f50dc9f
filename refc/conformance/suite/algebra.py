"""Generates cases of contractions and linear algebra, with exact results where it can."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refc.conformance.spelling import dense, named, record
from refc.conformance.suite.case import Case, Tolerance
from refc.conformance.suite.movement import padded
from refc.conformance.suite.values import Draw, approximately, limits, narrowed, widened
from refc.conformance.suite.writing import case, computed, covers
from refc.elements import Array

_LAYOUTS = ("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]")
_WINOGRAD_ULPS = 128  # This is the bound for tiles of 4 by 4, from `spec/numerics.md`.
_CHOLESKY = """%factor = stablehlo.cholesky %x0, lower = {lower} : $x0
%y0 = stablehlo.select %x1, %factor, %x2 : $x1, $y0"""


def contracted(formula: str, *operands: Array) -> Array:
    wide = [widened(x) if x.dtype.kind not in "iu" else x.astype(np.int64) for x in operands]
    return np.asarray(np.einsum(formula, *wide))


def _near(
    draw: Draw, corner: str, given: list[Array], exact: list[Array], *rest: str, **more: Any
) -> Case:
    """Makes a case whose results round many times, so its tolerance follows the largest."""
    scale = max(float(abs(x).max(initial=0)) for x in exact)
    results, tolerance = list(map(draw.of, exact)), approximately(draw.dtype, scale)
    return case(draw, corner, given, results, *rest, tolerance=tolerance, **more)


def dot_numbers(formula: str) -> str:
    """Spells the attribute of the `dot_general` that computes a formula of `einsum`."""
    left, right, kept = formula.replace("->", ",").split(",")
    shared = [letter for letter in left if letter in right]
    numbers = {
        f"{side}_{role}_dimensions": [word.index(c) for c in shared if (c in kept) == is_kept]
        for role, is_kept in (("batching", True), ("contracting", False))
        for side, word in (("lhs", left), ("rhs", right))
    }
    return f"dot_dimension_numbers = {record('stablehlo.dot', **numbers)}"


@covers("dot_general")
def dot_general(draw: Draw) -> Iterator[Case]:
    def one(corner: str, variant: str, formula: str, x: Array, y: Array) -> Case:
        result = draw.of(contracted(formula, x, y))
        return computed(draw, corner, [x, y], [result], dot_numbers(formula), variant=variant)

    small = draw.small
    yield one("ordinary", "", "bik,bkj->bij", small(2, 3, 4), small(2, 4, 5))
    yield one("ordinary", "shuffled", "kibl,ljkb->bij", small(2, 3, 4, 5), small(5, 3, 2, 4))
    yield one("ordinary", "large", "ik,kj->ij", small(19, 131), small(131, 67))
    yield one("ordinary", "inner", "k,k->", small(7), small(7))
    yield one("ordinary", "outer", "i,j->ij", small(3), small(4))
    yield one("empty", "", "ik,kj->ij", small(3, 0), small(0, 4))
    yield one("empty", "no-result", "ik,kj->ij", small(0, 3), small(3, 4))
    if draw.kind == "f":
        for corner, value, other in (("nan", np.nan, 0), ("infinity", np.inf, 1)):
            x, y = draw.of([[value, 1], [1, 2]]), draw.of([[other, -1], [3, 4]])
            yield one(corner, "", "ik,kj->ij", x, y)


@covers("dot")
def dot(draw: Draw) -> Iterator[Case]:
    for corner, variant, formula, x, y in (
        ("ordinary", "", "ik,kj->ij", draw.small(3, 4), draw.small(4, 5)),
        ("ordinary", "vector", "ik,k->i", draw.small(3, 4), draw.small(4)),
        ("empty", "", "ik,kj->ij", draw.small(3, 0), draw.small(0, 5)),
    ):
        result = draw.of(contracted(formula, x, y))
        yield computed(draw, corner, [x, y], [result], variant=variant)


@covers("einsum", "iufc")
def einsum(draw: Draw) -> Iterator[Case]:
    formula, given = "bik,bkj->bji", [draw.small(2, 3, 4), draw.small(2, 4, 5)]
    result = draw.of(contracted(formula, *given))
    yield computed(draw, "ordinary", given, [result], f'einsum_config = "{formula}"')


@covers("chlo.ragged_dot", "if")
def ragged_dot(draw: Draw) -> Iterator[Case]:
    summed = {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [1]}
    groups = {"lhs_ragged_dimensions": [0], "rhs_group_dimensions": [0]}
    numbers = record("chlo.ragged_dot", **summed, **groups)
    for corner, sizes in (("ordinary", [2, 3, 1]), ("empty", [4, 0, 2])):
        x, y = draw.small(6, 4), draw.small(3, 4, 5)
        result = draw.of(contracted("ik,ikj->ij", x, np.repeat(y, sizes, 0)))
        given = [x, y, np.array(sizes, np.int32)]
        stated = f"ragged_dot_dimension_numbers = {numbers}"
        yield computed(draw, corner, given, [result], stated)


def winograd_error(draw: Draw, x: Array, kernel: Array) -> float:
    """Bounds the error of Winograd's algorithm, for a kernel whose last axis is the output's."""
    if draw.dtype not in ("f32", "f64"):
        return 0
    weights = float(abs(widened(kernel)).sum((0, 1, 2)).max())
    return _WINOGRAD_ULPS * float(limits(draw.dtype).eps) * float(abs(x).max(initial=0)) * weights


def channels_first(x: Array, kernel: Array) -> list[Array]:
    return [np.moveaxis(x, 3, 1), kernel.transpose(3, 2, 0, 1)]


def convolved(
    x: Array, kernel: Array, stride: int = 1, is_channels_first: bool = False
) -> tuple[Array, str]:
    """Returns a dense or a depthwise convolution that is padded to its size, and its attributes.

    The operands have their channels last.
    """
    edge, groups = len(kernel) // 2, x.shape[3] // kernel.shape[2]
    whole = np.pad(x, ((0, 0), (edge, edge), (edge, edge), (0, 0)))
    windows = sliding_window_view(whole, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
    if groups == 1:
        result = contracted("bhwiyx,yxio->bhwo", windows, kernel)
    else:
        result = contracted("bhwoyx,yxo->bhwo", windows, kernel[:, :, 0])
    stated = named(window_strides=[stride] * 2, feature_group_count=groups, batch_group_count=1)
    stated += f", dimension_numbers = #stablehlo.conv<{_LAYOUTS[is_channels_first]}>"
    stated += f", padding = {dense([[edge, edge]] * 2)}"
    return np.moveaxis(result, 3, 1) if is_channels_first else result, stated


@covers("convolution dynamic_conv")
def convolution(draw: Draw) -> Iterator[Case]:
    def one(
        corner: str,
        variant: str,
        batch: int = 2,
        edge: int = 1,
        lhs_dilation: int = 1,
        rhs_dilation: int = 1,
        feature_groups: int = 1,
        batch_groups: int = 1,
        is_reversed: bool = False,
        is_channels_first: bool = False,
    ) -> Case:
        x, kernel = draw.small(batch, 5, 6, 2 * feature_groups), draw.small(2, 3, 2, 4)
        whole = padded(x, draw.of(0), [0, 0, edge, 0], [0, 1, edge, 0], [0, lhs_dilation - 1, 0, 0])
        windows = sliding_window_view(whole, (2, 2 * rhs_dilation + 1), (1, 2))
        windows = windows[:, ::2, ..., :: -rhs_dilation if is_reversed else rhs_dilation]
        groups = feature_groups * batch_groups
        inputs = np.split(windows, groups, 3 if feature_groups > 1 else 0)
        pairs = zip(inputs, np.split(kernel, groups, 3), strict=True)
        result = draw.of(
            np.concatenate([contracted("bhwiyx,yxio->bhwo", *pair) for pair in pairs], 3)
        )
        near = Tolerance(atol=winograd_error(draw, x, kernel))
        if is_channels_first:
            (x, kernel), result = channels_first(x, kernel), np.moveaxis(result, 3, 1)
        attributes = named(
            window_strides=[2, 1],
            lhs_dilation=[lhs_dilation, 1],
            rhs_dilation=[1, rhs_dilation],
            feature_group_count=feature_groups,
            batch_group_count=batch_groups,
        )
        attributes += f", dimension_numbers = #stablehlo.conv<{_LAYOUTS[is_channels_first]}>"
        attributes += ", window_reversal = array<i1: false, true>" if is_reversed else ""
        padding = [[0, 1], [edge, edge]]
        attributes += "" if draw.is_dynamic else f", padding = {dense(padding)}"
        given, constants = [x, kernel], [padding] * draw.is_dynamic
        more: dict[str, Any] = {"constants": constants, "variant": variant, "tolerance": near}
        return case(draw, corner, given, [result], attributes, **more)

    yield one("ordinary", "")
    yield one("ordinary", "channels-first", is_channels_first=True)
    yield one("ordinary", "dilated-input", lhs_dilation=2)
    yield one("ordinary", "dilated-kernel", rhs_dilation=2)
    yield one("ordinary", "feature-groups", feature_groups=2)
    yield one("ordinary", "batch-groups", batch_groups=2)
    yield one("ordinary", "reversed", is_reversed=True)
    yield one("out-of-bounds", "negative-padding", edge=-1)
    yield one("empty", "", batch=0)


def _lower_triangular(draw: Draw, batch: int) -> Array:
    """Returns 4 by 4 matrices in f64 or complex<f64> that are far from singular."""
    return np.asarray(np.tril(widened(draw.small(batch, 4, 4)), -1) / 2 + 2 * np.eye(4))


@covers("cholesky", "fc")
def cholesky(draw: Draw) -> Iterator[Case]:
    """The other triangle is implementation-defined, so the case puts zeros there."""
    for corner, variant in (("ordinary", "lower"), ("ordinary", "upper"), ("empty", "lower")):
        factor = _lower_triangular(draw, 0 if corner == "empty" else 2)
        square = factor @ factor.conj().mT
        result, kept = factor, np.broadcast_to(np.tri(4, dtype=bool), factor.shape)
        if variant == "upper":
            result, kept = result.conj().mT, kept.mT
        code = _CHOLESKY.format(lower=str(variant == "lower").lower())
        given = [draw.of(square), kept, draw.of(np.zeros(factor.shape))]
        yield _near(draw, corner, given, [result], code=code, variant=variant)


@covers("triangular_solve", "fc")
def triangular_solve(draw: Draw) -> Iterator[Case]:
    for corner, variant, batch, transpose in (
        ("ordinary", "left-lower", 2, "ADJOINT"),
        ("ordinary", "left-upper", 2, "NO_TRANSPOSE"),
        ("ordinary", "right-lower", 2, "TRANSPOSE"),
        ("ordinary", "right-upper-unit", 2, "NO_TRANSPOSE"),
        ("empty", "left-lower", 0, "NO_TRANSPOSE"),
    ):
        is_left, is_lower, is_unit = (word in variant for word in ("left", "lower", "unit"))
        a, x = _lower_triangular(draw, batch) / (1 + is_unit), widened(draw.small(batch, 4, 4))
        unread = 3 * np.triu(np.ones(4), 0 if is_unit else 1)
        a, unread = (a, unread) if is_lower else (a.mT, unread.T)
        applied = {"NO_TRANSPOSE": a, "TRANSPOSE": a.mT, "ADJOINT": a.conj().mT}[transpose]
        given = [draw.of(a + unread), draw.of(applied @ x if is_left else x @ applied)]
        flags = f"left_side = {is_left}, lower = {is_lower}, unit_diagonal = {is_unit}".lower()
        attributes = f"{flags}, transpose_a = #stablehlo<transpose {transpose}>"
        yield _near(draw, corner, given, [x], attributes, variant=variant)


@covers("fft", only=["f32", "f64", "complex<f32>", "complex<f64>"])
def fft(draw: Draw) -> Iterator[Case]:
    """The dtype is that of the signal, so the real ones stand for RFFT and IRFFT."""
    complex_type = draw.dtype if draw.kind == "c" else f"complex<{draw.dtype}>"
    forward, back = ("FFT", "IFFT") if draw.kind == "c" else ("RFFT", "IRFFT")
    for corner, batch, lengths in (
        *(("ordinary", 2, lengths) for lengths in ([8], [6], [7], [4, 8], [2, 3, 4])),
        ("empty", 0, [8]),
    ):
        x, axes = draw.varied(batch, *lengths), range(1, len(lengths) + 1)
        spectrum = (np.fft.fftn if draw.kind == "c" else np.fft.rfftn)(widened(x), axes=axes)
        waves = narrowed(spectrum, complex_type)
        for type, given, result in ((forward, x, waves), (back, waves, x)):
            stated = f"fft_type = #stablehlo<fft_type {type}>, {named(fft_length=lengths)}"
            variant = f"{type.lower()}-{'x'.join(map(str, lengths))}"
            near = approximately(draw.dtype, float(abs(result).max(initial=0)))
            yield case(draw, corner, [given], [result], stated, variant=variant, tolerance=near)


def posed(draw: Draw, size: int) -> tuple[list[Array], Array, dict[str, Any]]:
    """Poses a well-conditioned real problem for `fft` or a solver, in numbers that are not round.

    It returns the arguments, the result, and the other parameters of `case`.
    """
    if draw.op.endswith("fft"):
        x = draw.varied(3, size)
        stated = f"fft_type = #stablehlo<fft_type RFFT>, {named(fft_length=[size])}"
        spectrum = narrowed(np.fft.rfft(widened(x)), f"complex<{draw.dtype}>")
        return [x], spectrum, {"attributes": stated}
    lower = np.tril(widened(draw.varied(size, size)), -1) / size + np.diag(draw.uniform(4, 5, size))
    if draw.op.endswith("cholesky"):
        square = draw.of(lower @ lower.T)
        given = [square, np.tri(size, dtype=bool), np.zeros_like(square)]
        return given, draw.of(lower), {"code": _CHOLESKY.format(lower="true")}
    x = widened(draw.varied(size, size + 2))
    flags = "left_side = true, lower = true, unit_diagonal = false"
    stated = f"{flags}, transpose_a = #stablehlo<transpose NO_TRANSPOSE>"
    return [draw.of(lower), draw.of(lower @ x)], draw.of(x), {"attributes": stated}


@covers("batch_norm_inference batch_norm_training batch_norm_grad", "f")
def batch_norm(draw: Draw) -> Iterator[Case]:
    for variant, feature in (("", 1), ("features-last", 2)):
        x, grad = (widened(draw.varied(2, 4, 4)) for _ in range(2))
        others = (0, 3 - feature)
        scale, offset, mean = (np.expand_dims(widened(draw.varied(4)), others) for _ in range(3))
        variance = abs(offset)
        if draw.op.endswith("training"):
            mean, variance = x.mean(others, keepdims=True), x.var(others, keepdims=True)
        deviation = np.sqrt(variance + 0.25)
        normal = (x - mean) / deviation
        grad_scale, grad_offset = (z.sum(others, keepdims=True) for z in (grad * normal, grad))
        grad_x = scale / deviation * (grad - (grad_offset + normal * grad_scale) / 8)
        given, results = {
            "inference": ([x, scale, offset, mean, variance], [normal * scale + offset]),
            "training": ([x, scale, offset], [normal * scale + offset, mean, variance]),
            "grad": ([x, scale, mean, variance, grad], [grad_x, grad_scale, grad_offset]),
        }[draw.op.rpartition("_")[2]]
        attributes = f"epsilon = 0.25 : f32, {named(feature_index=feature)}"
        arguments, exact = [draw.of(z.squeeze()) for z in given], [z.squeeze() for z in results]
        yield _near(draw, "ordinary", arguments, exact, attributes, variant=variant)
