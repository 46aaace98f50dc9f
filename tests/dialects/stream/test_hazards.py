"""The model of memory reports what IREE's stream IR leaves to chance, and nothing else."""

from itertools import combinations

import ml_dtypes
import numpy as np
import pytest

import refc
from refc.lowering.text import parse
from tests.support import assert_parses_back

R = "!stream.resource<transient>{%c64}"
ARGUMENT = "!stream.resource<external>{%c16}"
PART = "!stream.resource<transient>{%c16}"
V = "!stream.resource<variable>{%c16}"
X = np.float32([1, 2, 3, 4])


def kernel(name, body, out="writeonly"):
    """An executable on 4 floats at an offset of each of two bindings. `body` makes %z of %x."""
    a, b = (f"!iree_tensor_ext.dispatch.tensor<{x}:tensor<4xf32>>" for x in ("readonly", out))
    whole = "offsets = [0], sizes = [4], strides = [1]"
    return f"""stream.executable private @{name} {{
  stream.executable.export public @run
  builtin.module {{
    func.func @run(%a: !stream.binding, %b: !stream.binding, %i: index, %j: index) {{
      %0 = stream.binding.subspan %a[%i] : !stream.binding -> {a}
      %1 = stream.binding.subspan %b[%j] : !stream.binding -> {b}
      %x = iree_tensor_ext.dispatch.tensor.load %0, {whole} : {a} -> tensor<4xf32>
      %z = {body} : tensor<4xf32>
      iree_tensor_ext.dispatch.tensor.store %z, %1, {whole} : tensor<4xf32> -> {b}
      return
    }}
  }}
}}
"""


KERNELS = (
    kernel("double", "arith.addf %x, %x")
    + kernel("move", "util.optimization_barrier %x")
    + kernel("ones", "arith.constant dense<1.0>")
)
CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 8, 16, 32, 48, 56, 64))


def dispatch(name, source, target, accesses=("ro", "wo")):
    """Both bindings span the whole arena, as IREE's do."""
    bindings = ", ".join(f"{access} %arena[%c0 for %c64] : {R}" for access in accesses)
    return (
        f"stream.cmd.dispatch @{name}::@run(%c{source}, %c{target} : index, index) {{ {bindings} }}"
    )


def execute(name, awaited, *commands):
    body = "\n".join(commands)
    return f"""%{name} = stream.cmd.execute await(%{awaited}) => with() {{
{body}
}} => !stream.timepoint"""


def concurrent(*commands):
    return "stream.cmd.concurrent {\n" + "\n".join(commands) + "\n}"


def program(*lines, result=32):
    """The argument is in the arena's first 16 bytes from %first on. %last ends the work."""
    body = "\n".join(lines)
    return f"""{KERNELS}util.func public @main(%arg: !hal.buffer_view) -> !hal.buffer_view {{
{CONSTANTS}
%x = stream.tensor.import %arg : !hal.buffer_view -> tensor<4xf32> in {ARGUMENT}
%arena, %made = stream.resource.alloca uninitialized : {R} => !stream.timepoint
{execute("first", "made", f"stream.cmd.copy %x[%c0], %arena[%c0], %c16 : {ARGUMENT} -> {R}")}
{body}
%ready = stream.timepoint.await %last => %arena : {R}
%part = stream.resource.subview %ready[%c{result}] : {R} -> {PART}
%r = stream.tensor.export %part : tensor<4xf32> in {PART} -> !hal.buffer_view
util.return %r : !hal.buffer_view
}}"""


def run(text):
    return refc.load(refc.compile_str(text, ["reference"])).main(X)


def line_of(text, words):
    [line] = [n for n, line in enumerate(text.splitlines(), 1) if words in line]
    return line


FIRST, SECOND = dispatch("double", 0, 16), dispatch("double", 16, 32)
FREE = f"%freed = stream.resource.dealloca await(%{{}}) => %arena : {R[:-6]} => !stream.timepoint"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([execute("last", "first", FIRST, SECOND)], 4 * X),
        ([execute("a", "first", FIRST), execute("last", "a", SECOND)], 4 * X),
        ([execute("last", "first", concurrent(FIRST, dispatch("double", 0, 32)))], 2 * X),
        (
            [execute("last", "first", concurrent(f"stream.cmd.serial {{ {FIRST}\n{SECOND} }}"))],
            4 * X,
        ),
        # Unwritten bytes may be moved or ignored.
        ([execute("last", "first", dispatch("move", 16, 48), dispatch("ones", 48, 32))], [1] * 4),
    ],
)
def test_a_sound_program_runs_and_parses_back(lines, expected):
    np.testing.assert_array_equal(run(program(*lines)), expected)
    assert_parses_back(parse(program(*lines)))


@pytest.mark.parametrize(
    ("lines", "cause", "culprit", "other"),
    [
        (
            [execute("a", "first", FIRST), execute("last", "first", SECOND)],
            "before its timepoint.*writes the same bytes",
            SECOND,
            FIRST,
        ),
        (
            [execute("a", "first", FIRST, SECOND), execute("last", "first")],
            "before its",
            "export %",
            SECOND,
        ),
        ([execute("last", "first", concurrent(FIRST, SECOND))], "races with", SECOND, FIRST),
        (
            [execute("last", "first", concurrent(FIRST, dispatch("ones", 32, 0)))],
            "reads the same",
            "@ones::",
            FIRST,
        ),
        ([FREE.format("first"), execute("last", "first", FIRST)], "is freed", FIRST, "dealloca"),
        ([execute("last", "first", FIRST), FREE.format("first")], "before its", "dealloca", FIRST),
        ([execute("last", "first", SECOND)], "nothing has written", SECOND, "%made = "),
        (
            [execute("last", "first", dispatch("move", 16, 32))],
            "nothing has",
            "export %",
            "%made = ",
        ),
        (
            [execute("last", "first", dispatch("double", 0, 56))],
            "56 to 72 of a binding",
            "@double::",
            None,
        ),
        (
            [execute("last", "first", dispatch("double", 0, 8))],
            "races with itself",
            "@double::",
            None,
        ),
        (
            [execute("last", "first", dispatch("ones", 0, 32, ("ro", "ro")))],
            "declares ro",
            "@ones::",
            None,
        ),
    ],
)
def test_a_hazard_is_reported_with_both_places(lines, cause, culprit, other):
    text = program(*lines)
    with pytest.raises(refc.ExecutionError, match=cause) as caught:
        run(text)
    assert caught.value.location.split(":")[-2] == str(line_of(text, culprit))
    assert other is None or f":{line_of(text, other)}:" in caught.value.message


def test_work_waits_for_its_allocation():
    text = program(execute("last", "first", FIRST), result=16).replace("await(%made) => ", "")
    with pytest.raises(refc.ExecutionError, match=r"stream\.resource\.alloca .* allocates it"):
        run(text)


@pytest.mark.parametrize("seed", range(30))
def test_copies_are_refused_exactly_if_two_that_conflict_are_unordered(seed):
    random = np.random.default_rng(seed)
    zero = "%zero = arith.constant 0 : i8"
    fill = f"stream.cmd.fill %zero, %arena[%c16 for %c48] : i8 -> {R}"
    lines, pasts, copies = [zero, execute("t0", "first", fill)], [set()], []
    for n in range(1, 4):
        awaited, is_concurrent = (
            random.integers(n) if random.random() < 0.4 else n - 1,
            random.random() < 0.3,
        )
        pairs = [16 * random.choice(4, 2, replace=False) for _ in range(random.integers(1, 3))]
        commands = [
            f"stream.cmd.copy %arena[%c{a}], %arena[%c{b}], %c16 : {R} -> {R}" for a, b in pairs
        ]
        lines.append(
            execute(
                f"t{n}", f"t{awaited}", *([concurrent(*commands)] if is_concurrent else commands)
            )
        )
        pasts.append(pasts[awaited] | {awaited})
        copies += [(n, is_concurrent, a, b) for a, b in pairs]
    lines.append("%last = stream.timepoint.join max(%t1, %t2, %t3) => !stream.timepoint")
    has_race = any(
        (b in (c, d) or a == d) and (is_concurrent if m == n else m not in pasts[n])
        for (m, is_concurrent, a, b), (n, _, c, d) in combinations(copies, 2)
    )
    if has_race:
        with pytest.raises(refc.ExecutionError, match=r"races|before its timepoint"):
            run(program(*lines))
        return
    memory = {0: X} | dict.fromkeys((16, 32, 48), 0 * X)
    for *_, source, target in copies:
        memory[target] = memory[source]
    np.testing.assert_array_equal(run(program(*lines)), memory[32])


COUNTER = f"""{KERNELS}
util.global private mutable @sum : !stream.resource<variable>
util.global private mutable @sum__timepoint = #stream.timepoint<immediate> : !stream.timepoint
util.initializer {{
  %c16 = arith.constant 16 : index
  %r, %t = stream.resource.constants : {V} = dense<1.0> : tensor<4xf32> => !stream.timepoint
  %ready = stream.timepoint.await sync %t => %r : {V}
  util.global.store %ready, @sum : !stream.resource<variable>
  util.return
}}
util.func public @main(%n: index) -> !hal.buffer_view {{
  {CONSTANTS}
  %c1 = arith.constant 1 : index
  %first = util.global.load @sum : !stream.resource<variable>
  %start = util.global.load @sum__timepoint : !stream.timepoint
  cf.br ^test(%c0, %first, %start : index, !stream.resource<variable>, !stream.timepoint)
^test(%i: index, %old: !stream.resource<variable>, %t: !stream.timepoint):
  %more = arith.cmpi slt, %i, %n : index
  cf.cond_br %more, ^step, ^end
^step:
  %new, %made = stream.resource.alloca uninitialized await(%t) => {V} => !stream.timepoint
  %done = stream.cmd.execute await(%made) => with() {{
    stream.cmd.dispatch @double::@run(%c0, %c0 : index, index) {{
      ro %old[%c0 for %c16] : {V},
      wo %new[%c0 for %c16] : {V}
    }}
  }} => !stream.timepoint
  %next = arith.addi %i, %c1 : index
  cf.br ^test(%next, %new, %done : index, !stream.resource<variable>, !stream.timepoint)
^end:
  util.global.store %old, @sum : !stream.resource<variable>
  util.global.store %t, @sum__timepoint : !stream.timepoint
  %ready = stream.timepoint.await %t => %old : {V}
  %r = stream.tensor.export %ready : tensor<4xf32> in {V} -> !hal.buffer_view
  util.return %r : !hal.buffer_view
}}"""


def test_globals_keep_resources_between_calls_and_blocks_pass_them_on():
    artifact = refc.compile_str(COUNTER, ["reference"])
    main = refc.load(artifact).main
    assert [main(steps).tolist() for steps in (0, 3, 2)] == [[1] * 4, [8] * 4, [32] * 4]
    assert refc.load(artifact).main(1).tolist() == [2] * 4


def test_a_select_chooses_between_timepoints():
    choice = "%c = arith.constant {} \n%last = arith.select %c, %a, %first : !stream.timepoint"
    work = execute("a", "first", FIRST, SECOND)
    np.testing.assert_array_equal(run(program(work, choice.format("true"))), 4 * X)
    with pytest.raises(refc.ExecutionError, match="before its timepoint"):
        run(program(work, choice.format("false")))


def test_a_timepoint_that_a_loop_drops_is_missed():
    text = COUNTER.replace("%next, %new, %done", "%next, %new, %made")
    with pytest.raises(refc.ExecutionError, match="before its timepoint"):
        refc.load(refc.compile_str(text, ["reference"])).main(2)


def test_an_argument_that_iree_overwrites_is_spared():
    fill = f"stream.cmd.copy %arena[%c16], %x[%c0], %c16 : {R} -> {ARGUMENT}"
    np.testing.assert_array_equal(
        run(program(execute("last", "first", FIRST, fill), result=16)), 2 * X
    )
    assert X.tolist() == [1, 2, 3, 4]


def test_a_compiled_target_refuses_irees_stream_ir_with_its_place():
    with pytest.raises(refc.CompileError, match=r":1:1: stream\.executable is of IREE's stream"):
        refc.compile_str(program(execute("last", "first", FIRST)), ["cpu"])


def test_a_new_resource_needs_its_size():
    text = program(execute("last", "first")).replace(f"in {ARGUMENT}", f"in {ARGUMENT[:-6]}")
    with pytest.raises(refc.CompileError, match="expected the size of the resource"):
        parse(text)


def test_narrow_elements_are_packed():
    text = program(execute("last", "first", FIRST), result=16)
    text = text.replace("4xf32", "32xi4").replace("sizes = [4]", "sizes = [32]")
    text = text.replace("arith.addf", "arith.addi").replace("dense<1.0>", "dense<1>")
    x = (np.arange(32) % 7 - 3).astype(ml_dtypes.int4)
    doubled = refc.load(refc.compile_str(text, ["reference"])).main(x)
    assert doubled.astype(int).tolist() == (2 * x.astype(int)).tolist()
