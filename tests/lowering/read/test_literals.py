import numpy as np
import pytest

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.types import ELEMENTS, tensor_type
from refc.lowering.read.parser.literals import read_dense, read_element


@pytest.mark.parametrize("name", ELEMENTS)
@pytest.mark.parametrize("count", [1, 100, 101])
def test_constants_print_and_read_back_bit_for_bit(name, count):
    element, random = ELEMENTS[name], np.random.default_rng(count)
    octets = random.integers(2 ** min(element.bits, 8), size=count * element.bytes, dtype="u1")
    dense = DenseAttr.packed(octets.view(element.dtype), tensor_type([count], element))
    text = str(dense).removeprefix("dense<").partition(">")[0]
    assert read_dense(text, dense.type) == dense


def test_an_f32_whose_shortest_digits_round_twice_reads_back():
    dense = DenseAttr.of(np.array(0x15AE43FD, np.uint32).view(np.float32), ELEMENTS["f32"])
    assert read_dense(str(dense).removeprefix("dense<").partition(">")[0], dense.type) == dense


def test_a_decimal_is_not_rounded_through_f32():
    above_a_tie = repr(1 + 2.0**-8 + 2.0**-40)
    dense = read_dense(above_a_tie, tensor_type([], ELEMENTS["bf16"]))
    assert float(dense.array) == 1 + 2.0**-7


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("si4", "i4"),
        ("complex< f64 >", "complex<f64>"),
        ("!quant.uniform<ui8:f32, 0.5:3>", "!quant.uniform<u8:f32, 5.0e-01:3>"),
        (
            "!quant.uniform<i4<-7:7>:bf16:1, {2.0, 3.0:-1}>",
            "!quant.uniform<i4<-7:7>:bf16:1, {2.0e+00,3.0e+00:-1}>",
        ),
    ],
)
def test_each_element_type_has_one_instance(text, printed):
    element, end = read_element(text + ">")
    assert (str(element), end) == (printed, len(text))
    assert read_element(printed)[0] is element


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("i8<5:5>:f32, 1.0:5", "C3"),
        ("i8<-200:5>:f32, 1.0", "C3"),
        ("i8:i32, 1.0", "expressed type is a float"),
        ("i8:f32, -1.0", "C5"),
        ("i8:f16, 1.0e-30", "C5"),
        ("i8:f16, 1.0e+30", "C6"),
        ("i8:f32, {1.0, 2.0}", "C10"),
        ("i8:f32:-1, {1.0}", "C11"),
        ("f32:f32, 1.0", "stored in an integer"),
        ("i8:f32", "expected a quantized type"),
    ],
)
def test_bad_quantized_types_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        read_element(f"!quant.uniform<{parameters}>")
