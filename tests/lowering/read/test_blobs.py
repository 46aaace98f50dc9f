import numpy as np
import pytest

import refc
from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import walk
from refc.lowering.read.parser.blobs import set_aside
from refc.lowering.text import parse, to_text, to_text_and_blobs

A, B = np.random.default_rng(0).standard_normal((2, 600), np.float32)
NOTE = "0x" + "AB" * 3000
PROGRAM = f"""// caf\u00e9
func.func @main() -> (tensor<600xf32>, tensor<20x30xf32>) {{
  %a = arith.constant dense<"0x{A.tobytes().hex()}"> : tensor<600xf32>
  %b = arith.constant {{note = "{NOTE}"}} dense_resource<fc.weight> : tensor<20x30xf32>
  return %a, %b : tensor<600xf32>, tensor<20x30xf32>
}}
{{-#
  dialect_resources: {{
    builtin: {{
      fc.weight: "0x04000000{B.tobytes().hex().upper()}"
    }}
  }}
#-}}
"""
END = PROGRAM.rindex('"')


@pytest.mark.parametrize(
    "saved",
    [
        PROGRAM,
        PROGRAM.encode(),
        PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"),
        PROGRAM.encode("utf-16"),
    ],
    ids=["string", "utf-8", "windows", "utf-16"],
)
def test_weights_are_read_however_the_text_was_saved(saved):
    a, b = (op for op in walk(parse(saved, "f")) if op.name == "arith.constant")
    assert a.value.array.tobytes() == A.tobytes() and b.value.array.tobytes() == B.tobytes()
    assert b.attributes["note"].data == NOTE and b.where == "f:4:3"


def test_the_parser_sees_no_weight():
    with set_aside(PROGRAM.encode(), "f") as rest:
        assert len(rest) < len(NOTE) + 400


def test_weights_that_a_printer_leaves_out_are_read_back():
    text, blobs = to_text_and_blobs(module := parse(PROGRAM))
    assert blobs == [A.tobytes(), B.tobytes()] and len(text) < len(NOTE) + 1000
    assert to_text(parse(text, blobs=blobs)) == to_text(module)


def test_a_weight_keeps_the_bytes_that_were_decoded():
    [a, _] = (op.value for op in walk(parse(PROGRAM)) if op.name == "arith.constant")
    assert DenseAttr.packed(a.array, a.type).data[0] is a.data[0]
    assert DenseAttr.packed(a.array[::-1], a.type).array.tolist() == A[::-1].tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PROGRAM[: END - 99], "f: dense_resource<fc.weight> is truncated: the file ends within it"),
        (PROGRAM[: END - 8] + PROGRAM[END:], r"f:4:\d+: .*<fc.weight> is truncated: it has 2396"),
        (PROGRAM[: END - 4792] + PROGRAM[END:], "<fc.weight> is truncated: it has 4 bytes"),
        (PROGRAM[: END - 1] + PROGRAM[END:], "<fc.weight> is damaged: its bytes are cut short"),
        (PROGRAM[: END - 1] + "\u00e9" + PROGRAM[END:], "<fc.weight> is damaged"),
        (PROGRAM[:END] + "00" + PROGRAM[END:], "<fc.weight> is too long"),
        (PROGRAM[: PROGRAM.index("{-#")], "dense_resource<fc.weight> are missing"),
        (PROGRAM.replace(A.tobytes().hex(), "@7"), r"f:3:\d+: .* not hexadecimal"),
    ],
    ids=range(8),
)
def test_a_damaged_blob_is_named(text, cause):
    for program in (text, text.encode()):
        with pytest.raises(refc.CompileError, match=cause):
            parse(program, "f")
