from refc.dialects import stream
from refc.dialects.upstream import scf
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.live_ranges import LiveRanges
from refc.lowering.analysis.storage import origin
from tests.support import after

M = "tensor<4x4xf32>"
DOT = f"contracting_dims = [1] x [0] : ({M}, {M}) -> {M}"
PROGRAM = f"""
func.func @main(%x: {M}, %n: tensor<i32>, %unused: {M}) -> {M} {{
  %square = stablehlo.dot_general %x, %x, {DOT}
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %end:2 = stablehlo.while(%i = %n, %y = %x) : tensor<i32>, {M}
  cond {{
    %more = stablehlo.compare GT, %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    %inner = stablehlo.dot_general %y, %square, {DOT}
    %next = stablehlo.dot_general %inner, %x, {DOT}
    %half = stablehlo.shift_right_logical %i, %i : tensor<i32>
    stablehlo.return %half, %next : tensor<i32>, {M}
  }}
  return %end#1 : {M}
}}
"""


def analysed():
    [function] = functions(after(PROGRAM, "expand-clones", without=["fuse-loops"]))
    ranges = LiveRanges(function.body)
    [loop] = [op for op in ranges.ops if isinstance(op, scf.While)]
    dispatches = [op for op in ranges.ops if isinstance(op, stream.AsyncDispatch)]
    return function, ranges, loop, [op for op in dispatches if op.callee.startswith("contract")]


def test_storage_from_outside_a_loop_is_live_to_its_end():
    _, ranges, loop, (square, _, _) = analysed()
    expected = ranges.steps[square], ranges.steps[loop.after.last_op]
    assert ranges[square.result] == ranges[origin(square.result)] == expected


def test_storage_inside_a_loop_is_live_only_between_its_uses():
    _, ranges, _, (_, inner, following) = analysed()
    assert ranges[inner.result] == (ranges.steps[inner], ranges.steps[following])


def test_the_imports_of_an_argument_share_its_range():
    function, ranges, loop, (square, _, _) = analysed()
    x, _, unused = function.body.args
    assert ranges[x] == (ranges.steps[square], ranges.steps[loop.after.last_op])
    assert ranges[unused].last < ranges[unused].first
