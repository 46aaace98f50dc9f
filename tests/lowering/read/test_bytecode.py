import random
import struct
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.dialects.core.op import walk
from refc.elements import DTYPES
from refc.lowering.read.bytecode.cursor import Cursor
from refc.lowering.text import parse
from tests.lowering.read.serialising import NEWEST, as_artifact, as_bytecode, as_mhlo, outline
from tests.support import assert_close, assert_parses_back, on_xla

# Records, enumerations, regions, calls and every kind of constant, all known to VHLO 0.9.0.
PROGRAM = """
func.func private @twice(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = stablehlo.add %x, %x : tensor<4x4xf32> loc("café.py":7:3)
  return %0 : tensor<4x4xf32>
}
func.func @main(%x: tensor<4x4xf32>, %i: tensor<2x1xi32>, %image: tensor<1x5x5x2xf32>,
    %kernel: tensor<2x2x2x3xf32>, %b: tensor<?xf32, #stablehlo.bounds<9>>) -> tensor<4x4xf32> {
  %flags = stablehlo.constant dense<[true, false, false]> : tensor<3xi1>
  %many = stablehlo.constant dense<true> : tensor<70xi1>
  %small = stablehlo.constant dense<[-8, 7]> : tensor<2xi4>
  %pair = stablehlo.constant dense<(1.5, -0.0)> : tensor<complex<f64>>
  %none = stablehlo.constant dense<> : tensor<0x2xbf16>
  %nan = stablehlo.constant dense<0x7FC00123> : tensor<f32>
  %token = stablehlo.create_token : !stablehlo.token
  %both = stablehlo.tuple %x, %token : tuple<tensor<4x4xf32>, !stablehlo.token>
  %same = stablehlo.get_tuple_element %both[0]
      : (tuple<tensor<4x4xf32>, !stablehlo.token>) -> tensor<4x4xf32>
  %0 = call @twice(%same) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = stablehlo.dot_general %0, %x, contracting_dims = [0] x [1], precision = [HIGH, DEFAULT]
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = "stablehlo.gather"(%1, %i) {slice_sizes = array<i64: 1, 4>, dimension_numbers =
      #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
      index_vector_dim = 1>} : (tensor<4x4xf32>, tensor<2x1xi32>) -> tensor<2x4xf32>
  %3 = "stablehlo.scatter"(%x, %i, %2) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %less = stablehlo.compare LT, %old, %new, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %chosen = stablehlo.select %less, %nan, %new : tensor<i1>, tensor<f32>
    stablehlo.return %chosen : tensor<f32>
  }) {unique_indices = true, scatter_dimension_numbers = #stablehlo.scatter<
      update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
      index_vector_dim = 1>}
      : (tensor<4x4xf32>, tensor<2x1xi32>, tensor<2x4xf32>) -> tensor<4x4xf32>
  %4 = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, 1, f]x[1, 0, i, o]->[f, 0, 1, b],
      window = {stride = [2, 1], pad = [[1, 0], [0, -1]], reverse = [true, false]}
      {feature_group_count = 1, batch_group_count = 1}
      : (tensor<1x5x5x2xf32>, tensor<2x2x2x3xf32>) -> tensor<3x3x3x1xf32>
  %5 = stablehlo.fft %3, type = RFFT, length = [4] : (tensor<4x4xf32>) -> tensor<4x3xcomplex<f32>>
  %6 = "stablehlo.triangular_solve"(%x, %3) {left_side = false, lower = true, unit_diagonal = false,
      transpose_a = #stablehlo<transpose ADJOINT>}
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %7 = "stablehlo.all_reduce"(%6) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    stablehlo.return %p : tensor<f32>
  }) {replica_groups = dense<0> : tensor<1x1xi64>, use_global_device_ids,
      channel_handle = #stablehlo.channel_handle<handle = 3, type = 0>}
      : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %8 = stablehlo.exponential %7 : tensor<4x4xf32>
  %9 = stablehlo.pad %8, %nan, low = [-1, 0], high = [1, 0], interior = [0, 0]
      : (tensor<4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
  return %9 : tensor<4x4xf32>
}
"""


@pytest.mark.parametrize("version", ["0.9.0", "0.12.0", "0.14.0", "0.15.0", "1.0.0", NEWEST])
def test_an_artifact_of_any_version_is_the_program_that_was_serialised(version):
    module = parse(as_artifact(PROGRAM, version))
    assert outline(module) == outline(parse(PROGRAM))
    assert walk(module)[1].where == "café.py:7:3"
    assert_parses_back(module)


@pytest.mark.parametrize("version", range(7))
@pytest.mark.parametrize("convert", [str, as_mhlo])
def test_plain_bytecode_of_any_version_is_the_program_that_was_written(version, convert):
    assert outline(parse(as_bytecode(convert(PROGRAM), version))) == outline(parse(PROGRAM))


@pytest.mark.parametrize("serialise", [as_artifact, as_bytecode])
def test_every_element_type_keeps_its_bits(serialise):
    arguments = ", ".join(f"%x{i}: tensor<2x?x{name}>" for i, name in enumerate(DTYPES))
    constants = "\n".join(
        f'stablehlo.constant dense<"0x{"01" * dtype.itemsize}{"00" * dtype.itemsize}">'
        f" : tensor<2x{name}>"
        for name, dtype in DTYPES.items()
    )
    text = f"func.func @main({arguments}) {{ {constants}\n return }}"
    assert outline(parse(serialise(text))) == outline(parse(text))


def test_newer_records_chlo_and_shardy_are_read_from_both_encodings():
    text = """
    sdy.mesh @mesh = <["a"=1, "b"=1]>
    func.func @main(%x: tensor<4x4xf32>) -> tensor<4x2xf32> {
      %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0], algorithm = <
          lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32,
          lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3,
          allow_imprecise_accumulation = false>
          : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
      %1 = stablehlo.tanh %0 {result_accuracy = #stablehlo.result_accuracy<atol = 1.0e-5, ulps = 2,
          mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : tensor<4x4xf32>
      %2 = sdy.sharding_constraint %1 <@mesh, [{"a"}, {}]> : tensor<4x4xf32>
      %3 = chlo.broadcast_compare %2, %x {comparison_direction = #chlo<comparison_direction GE>}
          : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xi1>
      %4 = "stablehlo.collective_broadcast"(%2) {replica_groups =
          #stablehlo.replica_group_mesh_axes<mesh = @mesh,
          axes = [#stablehlo.axis_ref<name = "a">]>}
          : (tensor<4x4xf32>) -> tensor<4x4xf32>
      %5:2 = chlo.top_k(%4, k = 2) : tensor<4x4xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)
      return %5#0 : tensor<4x2xf32>
    }"""
    for serialise in (as_artifact, as_bytecode):
        assert outline(parse(serialise(text))) == outline(parse(text))


@pytest.mark.parametrize("version", [4, 5, 6])
def test_resources_branches_and_values_that_are_used_before_their_block(version):
    text = """
    func.func @main(%flag: i1) -> tensor<2xi16> {
      cf.br ^define
    ^use:
      cf.cond_br %flag, ^end(%w : tensor<2xi16>), ^negate
    ^define:
      %w = stablehlo.constant dense_resource<weights> : tensor<2xi16>
      cf.br ^use
    ^negate:
      %n = stablehlo.negate %w : tensor<2xi16>
      cf.br ^end(%n : tensor<2xi16>)
    ^end(%result: tensor<2xi16>):
      return %result : tensor<2xi16>
    }
    {-# dialect_resources: {builtin: {weights: "0x400000000100FEFF"}} #-}"""
    assert outline(parse(as_bytecode(text, version))) == outline(parse(text))


def _model(x):
    def step(total, row):
        return total + jax.scipy.special.erf(row), jnp.argmax(row)

    return jax.lax.scan(step, x[0], x), jax.lax.top_k(x, 2)


@pytest.fixture(scope="module")
def exported():
    shape = jax.export.symbolic_shape("batch, 3")
    return jax.export.export(jax.jit(_model))(jax.ShapeDtypeStruct(shape, np.float32))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_compile_str_takes_what_jax_exports(exported, target):
    main = refc.load(refc.compile_str(exported.mlir_module_serialized, [target])).main
    for batch in (1, 4):
        x = np.random.default_rng(batch).standard_normal((batch, 3), np.float32)
        assert_close(list(main.results(x)), [np.asarray(y) for y in jax.tree.leaves(_model(x))])


def test_ops_point_at_the_python_that_made_them(exported):
    places = {op.where for op in walk(parse(exported.mlir_module_serialized))}
    assert any(place.startswith(__file__) for place in places)


def test_a_sharded_export_runs_on_one_device():
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], ["d"]), jax.P("d")
    summed = jax.shard_map(
        lambda x: x * jax.lax.psum(x, "d"), mesh=mesh, in_specs=spec, out_specs=spec
    )
    x = np.arange(4, dtype=np.float32)
    artifact = jax.export.export(jax.jit(summed))(x).mlir_module_serialized
    main = refc.load(refc.compile_str(artifact, ["reference"])).main
    assert_close(list(main.results(x)), on_xla(summed, x))


def test_the_flatbuffer_around_an_export_is_unwrapped():
    artifact = as_artifact(PROGRAM)
    offsets = struct.pack("<HH13HH", 32, 8, *[0] * 13, 4)  # only the 14th field is present
    wrapped = struct.pack("<I", 36) + offsets + struct.pack("<iII", 32, 4, len(artifact)) + artifact
    assert outline(parse(wrapped)) == outline(parse(artifact))


def test_the_command_line_reads_an_artifact_without_jaxlib(tmp_path, pytestconfig):
    (path := tmp_path / "program.mlirbc").write_bytes(as_artifact(PROGRAM))
    script = "import sys, refc.cli; sys.modules['jaxlib'] = None; sys.exit(refc.cli.main())"
    command = [sys.executable, "-c", script, "opt", path]
    printed = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, check=True)
    assert outline(parse(printed.stdout)) == outline(parse(PROGRAM))


def test_what_is_newer_than_refc_is_named():
    artifact = as_artifact(PROGRAM)
    with pytest.raises(refc.CompileError, match=r"café.py:7:3: unknown op 'vhlo.add_v7'.*wrote it"):
        parse(artifact.replace(b"add_v1", b"add_v7"))
    with pytest.raises(refc.CompileError, match="format has version 7; refc reads 0 to 6"):
        parse(artifact[:4] + b"\x0f" + artifact[5:])


@pytest.mark.parametrize("number", [0, 127, 128, 2**14, 2**49 - 1, 2**56 - 1, 2**56, 2**64 - 1])
def test_numbers_of_every_length(number):
    length = max(1, -(-number.bit_length() // 7))
    if length <= 8:
        data = ((number << 1 | 1) << (length - 1)).to_bytes(length, "little")
    else:
        data = b"\0" + number.to_bytes(8, "little")
    cursor = Cursor(data, 0, len(data))
    assert (cursor.varint(), cursor.remaining) == (number, 0)


def test_truncated_bytes_are_called_damaged():
    artifact = as_artifact(PROGRAM)
    for length in range(4, len(artifact) - 1, 7):
        with pytest.raises(refc.CompileError, match=r"^model\.bc: this bytecode is damaged"):
            parse(artifact[:length], "model.bc")


@pytest.mark.parametrize("serialise", [as_artifact, as_bytecode])
def test_changed_bytes_are_refused_or_read_as_a_valid_program(serialise):
    original, choices, refused = serialise(PROGRAM), random.Random(0), 0
    for _ in range(300):
        changed = bytearray(original)
        changed[choices.randrange(len(changed))] ^= 1 << choices.randrange(8)
        try:
            parse(bytes(changed))
        except refc.CompileError as error:
            refused += 1
            assert error.location
    assert refused > 100
