"""This module defines linalg's named products, convolutions and poolings, by maps and a step."""

from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir.affine import AffineExpr, AffineMap

from refc.dialects.core.kinds import INTS, Kind
from refc.dialects.core.op import Op, Option, Property, define_op
from refc.dialects.core.types import BOOL, integer_type
from refc.dialects.linalg.loops import MAPS, Looping, projection
from refc.dialects.scalar.expression import Scalar, apply, constant, select
from refc.dialects.upstream.elementwise import unsigned
from refc.dialects.upstream.tensor.bodies import Iteration

_IS_UNSIGNED = Kind[bool](
    "a cast",
    lambda attribute: "cast_unsigned" in str(attribute),
    lambda value: StringAttr("cast_unsigned" if value else "cast_signed"),
)
_SPATIAL = "dhw"


def define(base: type[Op], name: str, **members: Any) -> None:
    define_op(f"linalg.{name}", base, **members)


class Named(Looping):
    has_more_regions = True  # The generic syntax spells out the body that the name implies.
    is_unsigned = Property(_IS_UNSIGNED, default=False, key="cast")

    def converted(self, x: Scalar) -> Scalar:
        """Converts `x` to the result's element type, with the `arith` op that MLIR would choose."""
        type = self.element_type
        if type is BOOL and x.type.kind in "iu":
            return (x & 1).eq(1)
        if not self.is_unsigned:
            is_negated = x.type is BOOL and type.kind in "if"  # A signed i1 is 0 or -1.
            return select(x, constant(-1, type), 0) if is_negated else x.to(type)
        if x.type.is_float and type.kind == "i":
            return x.to(integer_type(type.bits, signed=False)).to(type)
        return unsigned(x).to(type)


class Product(Named):
    """Computes out += lhs * rhs in the type of out. Two more ins are the factors' zero points."""

    letters: ClassVar[Sequence[str]]  # These name the loops that index lhs, rhs and out.
    indexing_maps = Option(MAPS, "indexing_maps")

    @property
    def maps(self) -> Sequence[AffineMap]:
        if self.indexing_maps is not None:
            return self.indexing_maps
        self.require(self.letters, "it has indexing_maps")
        loops = list(dict.fromkeys(self.letters[-1] + "".join(self.letters)))
        *ins, out = [projection(len(loops), list(map(loops.index, x))) for x in self.letters]
        return [*ins, *[projection(len(loops), [])] * (len(self.ins) - 2), out]

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        lhs, rhs, *zeros = map(self.converted, xs[:-1])
        if zeros:
            lhs, rhs = lhs - zeros[0], rhs - zeros[1]
        return [xs[-1] + lhs * rhs]


for _name, _letters in {
    "contract": "",
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_matmul_transpose_a": "bkm,bkn,bmn",
    "batch_matmul_transpose_b": "bmk,bnk,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "mmt4d": "MKmk,NKnk,MNmn",
    "batch_mmt4d": "bMKmk,bNKnk,bMNmn",
    "quantized_matmul": "mk,kn,mn",
    "quantized_batch_matmul": "bmk,bkn,bmn",
}.items():
    _arity = 4 if _name.startswith("quantized") else 2
    define(Product, _name, letters=_letters and _letters.split(","), arity=_arity)
define(Product, "matmul_unsigned", letters=["mk", "kn", "mn"], arity=2, is_unsigned=True)


class Convolution(Product):
    """Along d, h and w, the input is read at out's index * stride + the window's * dilation."""

    strides = Option(INTS)
    dilations = Option(INTS)

    @property
    def maps(self) -> Sequence[AffineMap]:
        image, window, out = self.letters
        spatial = [letter for letter in image if letter in _SPATIAL]
        strides, dilations = (x or (1,) * len(spatial) for x in (self.strides, self.dilations))
        fits = len(strides) == len(dilations) == len(spatial) and min(strides + dilations) > 0
        self.require(fits, "each spatial dimension has a positive stride and dilation")

        def in_window(letters: str) -> list[str]:
            return [letter.upper() if letter in spatial else letter for letter in letters]

        loops = list(dict.fromkeys([*out, *in_window(image), *in_window(window)]))
        at = {letter: AffineExpr.dimension(d) for d, letter in enumerate(loops)}
        slid = at | {
            letter: at[letter] * stride + at[letter.upper()] * dilation
            for letter, stride, dilation in zip(spatial, strides, dilations, strict=True)
        }
        indices = [
            [slid[letter] for letter in image],
            [at[letter] for letter in in_window(window)],
            *[[]] * (len(self.ins) - 2),
            [at[letter] for letter in out],
        ]
        return [AffineMap(len(loops), 0, tuple(each)) for each in indices]


for _spatial in ("w", "hw", "dhw"):
    define(Convolution, f"conv_{len(_spatial)}d", letters=[_spatial] * 3, arity=2)
for _layout in (
    *("nwc_wcf", "ncw_fcw", "nhwc_hwcf", "nhwc_fhwc", "nchw_fchw", "ndhwc_dhwcf", "ncdhw_fcdhw"),
    *("ngchw_fgchw", "ngchw_gfchw", "nhwgc_gfhwc", "nwc_wc", "ncw_cw", "nwc_wcm", "nhwc_hwc"),
    *("nchw_chw", "nhwc_hwcm", "ndhwc_dhwc", "ncdhw_cdhw", "ndhwc_dhwcm"),
    *("nhwc_hwcf_q", "nhwc_fhwc_q", "nchw_fchw_q", "ngchw_gfchw_q", "nhwgc_gfhwc_q"),
    *("ndhwc_dhwcf_q", "nhwc_hwc_q", "nhwc_hwcm_q"),
):
    _image, _window, *_quantized = _layout.split("_")
    _name = f"conv_{len(set(_image) & set(_SPATIAL))}d_{_layout}"
    if "f" in _window:
        _out = _image.replace("c", "f")
    else:
        _name, _out = f"depthwise_{_name}", _image + "m" * ("m" in _window)
    define(Convolution, _name, letters=[_image, _window, _out], arity=4 if _quantized else 2)


class Pooling(Convolution):
    """Combines a window of the image. The second operand only gives the window's shape."""

    arity = 2
    primitive: ClassVar[str]

    def step(self, iteration: Iteration, xs: Sequence[Scalar]) -> Sequence[Scalar]:
        self.require(not self.element_type.is_complex or self.primitive == "add", "types suit it")
        held, x = xs[-1], self.converted(xs[0])
        if self.is_unsigned:
            held, x = unsigned(held), unsigned(x)
        return [apply(self.primitive, held, x).to(self.element_type)]


for _image, _kinds in {
    "nwc": "sum max min max_unsigned min_unsigned",
    "nhwc": "sum max min max_unsigned min_unsigned",
    "ndhwc": "sum max min",
    "ncw": "sum max",
    "nchw": "sum max",
}.items():
    for _kind in _kinds.split():
        define(
            Pooling,
            f"pooling_{_image}_{_kind}",
            letters=[_image, _image.strip("nc"), _image],
            primitive=_kind[:3].replace("sum", "add"),
            is_unsigned=_kind.endswith("unsigned"),
        )
