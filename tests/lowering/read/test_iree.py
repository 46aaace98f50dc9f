"""IREE's own IR runs and compiles, and IREE reads the flow level that refc prints."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.lowering.text import parse, to_text
from tests.support import (
    after,
    assert_close,
    assert_gives,
    assert_parses_back,
    interpret,
    lowered,
    on_xla,
    op_names,
    random_array,
    run,
)

PHASES = ["input", "abi", "global-optimization", "dispatch-creation", "flow"]
BINDINGS = """
!in = !iree_tensor_ext.dispatch.tensor<readonly:tensor<?xi32>>
!out = !iree_tensor_ext.dispatch.tensor<writeonly:tensor<?xi32>>
!both = !iree_tensor_ext.dispatch.tensor<readwrite:tensor<?xi32>>
"""
# The scalar stands between tensors, %x is two operands, and the tied result comes last.
UPDATE = (
    BINDINGS
    + """
flow.executable private @first {
  flow.executable.export public @run
  builtin.module {
    func.func @run(%in: !in, %n: index, %both: !both, %out: !out) {
      %x = iree_tensor_ext.dispatch.tensor.load %in, offsets = [0], sizes = [%n], strides = [1]
        : !in{%n} -> tensor<?xi32>
      %last = arith.constant dense<9> : tensor<1xi32>
      iree_tensor_ext.dispatch.tensor.store %last, %both, offsets = [1], sizes = [1], strides = [1]
        : tensor<1xi32> -> !both{%n}
      %y = iree_tensor_ext.dispatch.tensor.load %both, offsets = [0], sizes = [%n], strides = [1]
        : !both{%n} -> tensor<?xi32>
      %z = arith.muli %x, %y : tensor<?xi32>
      iree_tensor_ext.dispatch.tensor.store %z, %out, offsets = [0], sizes = [%n], strides = [1]
        : tensor<?xi32> -> !out{%n}
      return
    }
  }
}
func.func @main(%x: tensor<?xi32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?xi32>) {
  %0 = arith.constant 0 : index
  %n = tensor.dim %x, %0 : tensor<?xi32>
  %r:2 = flow.dispatch @first::@run[%n](%x, %n, %x)
    : (tensor<?xi32>{%n}, index, tensor<?xi32>{%n}) -> (tensor<?xi32>{%n}, %x{%n})
  return %r#0, %r#1, %x : tensor<?xi32>, tensor<?xi32>, tensor<?xi32>
}"""
)


def test_a_dispatch_updates_a_copy_and_reads_what_it_stored():
    x = np.int32([2, 3, 4])
    assert_gives(UPDATE, [x], [np.int32([4, 27, 16]), np.int32([2, 9, 4]), x])
    assert "flow.dispatch" in op_names(parse(UPDATE))
    with pytest.raises(refc.ExecutionError, match=r":13:7: .* out of range"):
        run(UPDATE, x[:1], target="reference")


def test_exports_of_one_name_stay_apart():
    executable = UPDATE[UPDATE.index("flow.executable") : UPDATE.index("func.func @main")]
    text = UPDATE + executable.replace("@first", "@second").replace("dense<9>", "dense<7>")
    for name, stored in ("@first::", 9), ("@second::", 7):
        results = run(text.replace("@first::", name), np.int32([2, 3]), target="reference")
        assert results[1].tolist() == [2, stored]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("@first::@run", "@first::@walk", "names @first::@walk, which is not defined"),
        ("public @run", "public @walk", "names @walk, which its executable does not define"),
        ("readwrite", "readonly", "its binding is not readonly"),
        ("%x{%n})", "tensor<?xi32>{%n})", "writes a binding for each result"),
        ("(tensor<?xi32>{%n}, %x", "(tensor<?xi32>, %x", "an index for each dynamic dimension"),
    ],
)
def test_a_malformed_dispatch_is_refused(old, new, complaint):
    with pytest.raises(refc.CompileError, match=rf":\d+:\d+: .*{complaint}"):
        parse(UPDATE.replace(old, new))


def test_a_buffer_view_that_is_not_imported_has_its_declared_type():
    declared = "(%input0: tensor<2xi8> {iree.abi.encoding = tensor<2xui8>}, %input1: f32)"
    text = """util.func public @main(%v: !hal.buffer_view, %s: f32) -> (!hal.buffer_view, f32)
        attributes {iree.reflection = {iree.abi.declaration = "sync func @main#"}} {
      util.return %v, %s : !hal.buffer_view, f32 }"""
    arguments = [np.uint8([1, 200]), np.array(2, np.float32)]
    assert_gives(text.replace("#", declared), arguments, arguments)
    with pytest.raises(refc.CompileError, match=r"neither imports nor declares .* argument 0"):
        parse(text)


@pytest.mark.parametrize(
    ("x", "y", "holds"), [(4, 1, True), (6, 9, True), (4, 9, True), (3, 9, False), (-2, 1, False)]
)
def test_an_assumption_holds_at_one_position_for_all_operands(x, y, holds):
    text = """func.func @main(%x: i32, %y: i32) -> i32 {
      %r:2 = util.assume.int %x[<umax = 4>, <umax = 8, udiv = 2>], %y[<umax = 1>, <umin = 2>]
        : i32, i32
      return %r#0 : i32 }"""
    assert_parses_back(parse(text))
    if holds:
        assert run(text, x, y, target="reference") == [x]
    else:
        with pytest.raises(refc.ExecutionError, match=f"assume.int does not hold for {x}, {y}"):
            run(text, x, y, target="reference")


def by_iree(text, *flags):
    compiler = pytest.importorskip("iree.compiler")
    flags = [*flags, "--iree-llvmcpu-target-cpu=generic", "--iree-opt-const-eval=false"]
    return compiler.compile_str(
        text, target_backends=["llvm-cpu"], extra_args=flags, output_format="mlir-text"
    ).decode()


def block(x, keys):
    """It has a product, a softmax, a sort, a scan, a scatter, a transform, a loop and signs."""
    weights = jax.nn.softmax(x @ x.T)
    counts = jnp.zeros(4).at[keys.astype("i4")].add(x[0, :3])
    looped = jax.lax.fori_loop(0, 3, lambda i, y: y.at[i].set(y[i + 1] * 2), x)
    return jnp.sort(weights).cumsum(1), counts, jnp.fft.rfft(x).imag, looped, keys // 2


def test_each_phase_of_iree_means_what_its_source_does(tmp_path):
    arguments = random_array(np.random.default_rng(0), (5, 8)), np.uint8([3, 1, 3])
    text = jax.jit(block).lower(*arguments).as_text()
    expected = list(map(np.asarray, jax.jit(block)(*arguments)))
    for form in [], ["--mlir-print-op-generic", "--mlir-print-debuginfo"]:
        by_iree(text, "--compile-to=flow", f"--dump-compilation-phases-to={tmp_path}", *form)
        for phase in PHASES[-2:] if form else PHASES:
            [dump] = tmp_path.glob(f"*.{phase}.mlir")
            # IREE drops the signs of types, until its ABI brings them back.
            keys = arguments[1].view("i1" if phase == "input" else "u1")
            *results, halves = run(dump.read_text(), arguments[0], keys, target="reference")
            assert_close([*results, halves.view("u1")], expected)
    module = after(dump.read_text(), "deduplicate-executables")
    assert_close(interpret(module, *arguments), expected)


def test_dynamic_sizes_and_encodings_compile():
    text = """func.func @main(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>, %y: tensor<?x8xf32>)
        -> tensor<?x8xf32> {
      %r = linalg.matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x8xf32>)
        outs(%y : tensor<?x8xf32>) -> tensor<?x8xf32>
      return %r : tensor<?x8xf32> }"""
    dump = by_iree(text, "--compile-to=flow", "--iree-opt-data-tiling")
    assert "#iree_encoding" in dump
    random = np.random.default_rng(0)
    for rows in 0, 5:
        x, w, y = (random_array(random, (n, 8)) for n in (rows, 8, rows))
        assert_gives(dump, [x, w, y], [x @ w + y])


def test_iree_compiles_the_flow_level_that_refc_prints():
    def layer(x, w):
        return jax.nn.softmax(jnp.tanh(x @ w).reshape(2, 16))

    random = np.random.default_rng(0)
    arguments = random_array(random, (4, 8)), random_array(random, (8, 8))
    text = to_text(after(lowered(layer, *arguments), "deduplicate-executables"))
    dump = by_iree(re.sub(r'refc\.last_pass = "[\w-]*"', "refc.none", text), "--compile-to=flow")
    assert "flow.dispatch @contract_0" in dump
    assert_close(run(dump, *arguments, target="reference"), on_xla(layer, *arguments))
