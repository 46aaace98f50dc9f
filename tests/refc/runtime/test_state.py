import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import refc
from refc.elements import DTYPES, bits_of
from refc.lowering.text import parse
from tests.gpus import GPU_TARGETS, device_for
from tests.support import after, assert_parses_back, op_names

V = "tensor<4xi32>"
PROGRAM = f"""
util.global private mutable @a = dense<[1, 2, 3, 4]> : {V}
ml_program.global private mutable @b(dense<10> : {V}) : {V}
util.global private mutable @count = 5 : i32
util.global private mutable @log : tensor<?xi32>
util.global private @late : {V}
util.global private @ones = #util.byte_pattern<1> : {V}
util.initializer {{
  %c = util.unfoldable_constant dense<[4, 3, 2, 1]> : {V}
  %p = util.global.address @late : !util.ptr<{V}>
  util.call @put(%p, %c) : (!util.ptr<{V}>, {V}) -> ()
  util.return
}}
util.func private @put(%p: !util.ptr<{V}>, %x: {V}) {{
  util.global.store.indirect %x, %p : {V} -> !util.ptr<{V}>
  util.return
}}
util.func public @fixed() -> ({V}, {V}) {{
  %p = util.global.address @late : !util.ptr<{V}>
  %0 = util.global.load.indirect %p : !util.ptr<{V}> -> {V}
  %1 = util.global.load immutable @ones : {V}
  util.return %0, %1 : {V}, {V}
}}
func.func @add(%x: {V}) -> ({V}, {V}) {{
  %old = util.global.load @a : {V}
  %new = arith.addi %old, %x : {V}
  util.global.store %new, @a : {V}
  return %old, %new : {V}, {V}
}}
func.func @swap() {{
  %a = util.global.load @a : {V}
  %b = ml_program.global_load @b : {V}
  util.global.store %b, @a : {V}
  ml_program.global_store @b = %a : {V}
  return
}}
func.func @poke(%x: tensor<1xi32>, %i: tensor<i32>) {{
  %a = util.global.load @a : {V}
  %0 = stablehlo.dynamic_update_slice %a, %x, %i : ({V}, tensor<1xi32>, tensor<i32>) -> {V}
  util.global.store %0, @a : {V}
  return
}}
func.func @take(%x: tensor<1xi32>, %i: tensor<i32>, %next: {V}) -> {V} {{
  %a = util.global.load @a : {V}
  %0 = stablehlo.dynamic_update_slice %a, %x, %i : ({V}, tensor<1xi32>, tensor<i32>) -> {V}
  util.global.store %next, @a : {V}
  return %0 : {V}
}}
func.func @append(%x: tensor<1xi32>) {{
  %0 = util.global.load @log : tensor<?xi32>
  %1 = stablehlo.concatenate %0, %x, dim = 0 : (tensor<?xi32>, tensor<1xi32>) -> tensor<?xi32>
  util.global.store %1, @log : tensor<?xi32>
  return
}}
// while (++count < n) if (count is odd) b += a
func.func @repeat(%n: tensor<i32>) {{
  stablehlo.while() cond {{
    %one = arith.constant 1 : i32
    %0 = util.global.load @count : i32
    %1 = arith.addi %0, %one : i32
    util.global.store %1, @count : i32
    %2 = tensor.from_elements %1 : tensor<i32>
    %3 = arith.cmpi slt, %2, %n : tensor<i32>
    stablehlo.return %3 : tensor<i1>
  }} do {{
    %0 = util.global.load @count : i32
    %1 = tensor.from_elements %0 : tensor<i32>
    %one = arith.constant dense<1> : tensor<i32>
    %low = arith.andi %1, %one : tensor<i32>
    %odd = arith.cmpi eq, %low, %one : tensor<i32>
    "stablehlo.if"(%odd) ({{
      %a = util.global.load @a : {V}
      %b = ml_program.global_load @b : {V}
      %sum = arith.addi %a, %b : {V}
      ml_program.global_store @b = %sum : {V}
      stablehlo.return
    }}, {{
      stablehlo.return
    }}) : (tensor<i1>) -> ()
    stablehlo.return
  }}
  return
}}
"""


def ints(*values):
    return np.array(values, np.int32)


def contents(module):
    return {name: array.tolist() for name, array in refc.state_of(module).items()}


def assert_behaves(artifact, device=None):
    module = refc.load(artifact, device)
    names = "fixed", "add", "swap", "poke", "take", "append", "repeat"
    assert tuple(function.name for function in module) == names
    assert [x.tolist() for x in module.fixed()] == [[4, 3, 2, 1], [0x01010101] * 4]
    old, new = module.add(ints(1, 1, 1, 1))
    module.poke(ints(9), 1)
    assert contents(module) == {"a": [2, 9, 4, 5], "b": [10] * 4, "count": 5, "log": []}
    module.swap()
    given = ints(1, 0, 0, 2)
    taken = module.take(ints(7), 3, given)
    module.repeat(12)
    for value in (6, 7, 8):
        module.append(ints(value))
    assert contents(module) == {
        "a": [1, 0, 0, 2],
        "b": [5, 9, 4, 11],
        "count": 12,
        "log": [6, 7, 8],
    }
    module.add(given)
    # No argument or earlier result shares a global's storage.
    kept = [[1, 2, 3, 4], [2, 3, 4, 5], [10, 10, 10, 7], [1, 0, 0, 2]]
    assert [x.tolist() for x in (old, new, taken, given)] == kept
    assert contents(refc.load(artifact, device))["a"] == [1, 2, 3, 4]


@pytest.mark.parametrize("target", ["reference", "cpu", *GPU_TARGETS])
def test_entry_points_share_the_state_of_their_own_module(target):
    device = device_for(target) if target in GPU_TARGETS else None
    assert_behaves(refc.compile_str(PROGRAM, [target]), device)


@pytest.mark.parametrize("level", ["input", "flow", "stream"])
def test_each_level_prints_parses_and_runs(level):
    flags = [f"--compile-to={level}", "--mlir-print-debuginfo"]
    text = refc.compile_str(PROGRAM, extra_args=flags).decode()
    assert_parses_back(parse(text))
    assert_behaves(refc.compile_str(text, ["reference"]))


@pytest.mark.parametrize("other", ["cpu", "opencl"])
def test_globals_live_on_several_devices(other):
    text = PROGRAM.replace("@a =", "@a {stream.affinity = #hal.device.promise<@far>} =")
    text = f"module attributes {{stream.affinity.default = #hal.device.promise<@near>}} {{{text}}}"
    far = device_for(other) if other in GPU_TARGETS else other
    assert_behaves(refc.compile_str(text, ["cpu", other]), {"near": "cpu", "far": far})


def test_the_source_parses_back():
    assert_parses_back(parse(PROGRAM))


def test_an_update_of_a_part_copies_and_allocates_nothing():
    [poke] = [f for f in after(PROGRAM, "allocate").ops if getattr(f, "sym_name", "") == "poke"]
    names = op_names(poke)
    assert names.count("stream.cmd.dispatch") == 1
    assert not [name for name in names if "copy" in name or "alloc" in name]


def test_calls_from_threads_are_serialised_and_refused_ones_change_nothing():
    module = refc.load(refc.compile_str(PROGRAM))
    with pytest.raises(refc.ArgumentError, match="argument 0 of @add must be 4xi32"):
        module.add(ints(1))
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: module.add(ints(1, 0, 0, 0))[0][0], range(400))
        assert sorted(seen) == list(range(1, 401))


def test_a_call_that_fails_leaves_the_module_usable():
    text = f"""util.global mutable @g = dense<1> : {V}
    func.func @main() -> {V} {{
      %0 = util.global.load @g : {V}
      %1 = stablehlo.custom_call @reenter(%0) : ({V}) -> {V}
      return %1 : {V}
    }}"""
    refc.register_custom_call("reenter", lambda x: module.main())
    module = refc.load(refc.compile_str(text))
    with pytest.raises(refc.ExecutionError, match="cannot use the state of its own module"):
        module.main()
    assert contents(module) == {"g": [1] * 4}


def test_update_sets_all_or_none():
    state = refc.state_of(refc.load(refc.compile_str(PROGRAM, ["reference"])))
    with pytest.raises(refc.ArgumentError, match="@a must be 4xi32, but is 1xi32"):
        state.update({"count": 1, "a": ints(1)})
    with pytest.raises(refc.ArgumentError, match="no mutable global @late"):
        state.update({"count": 1, "late": ints(1, 2, 3, 4)})
    assert state["count"] == 5 and state.get("late") is None
    state.update({"count": 1, "log": ints(3)})
    assert state["count"] == 1 and state["log"].tolist() == [3]


def state_with(*types):
    lines = [f"util.global mutable @g{n} : {type}" for n, type in enumerate(types)]
    text = "\n".join([*lines, "func.func @main() { return }"])
    return refc.state_of(refc.load(refc.compile_str(text, ["reference"])))


def test_every_type_is_saved_and_restored_bit_for_bit(tmp_path):
    types = [f"tensor<{sizes}{name}>" for name in DTYPES for sizes in ("2x3x", "", "0x")]
    saved, restored, random = state_with(*types), state_with(*types), np.random.default_rng(0)
    for name, old in saved.snapshot().items():
        noise = random.integers(2 ** min(8, bits_of(old.dtype)), size=old.nbytes, dtype=np.uint8)
        saved.update({name: noise.view(old.dtype).reshape(old.shape)})
    saved.save(tmp_path / "state")
    restored.restore(tmp_path / "state")
    for name, array in saved.items():
        assert (restored[name].shape, restored[name].tobytes()) == (array.shape, array.tobytes())


def test_an_interrupted_save_leaves_the_previous_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    state, path = state_with(V), tmp_path / "state"
    state.save(path)
    state.update({"g0": ints(1, 2, 3, 4)})
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        state.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert safetensors.numpy.load_file(path)["g0"].tolist() == [0] * 4


GOOD = {"g0": ints(1, 2, 3, 4), "g1": ints(1, 2, 3, 4)}


@pytest.mark.parametrize(
    "contents, cause",
    [
        (safetensors.numpy.save(GOOD)[:-1], "not a whole safetensors file"),
        (safetensors.numpy.save({"g0": GOOD["g0"]}), "@g1 is missing"),
        (safetensors.numpy.save(GOOD | {"x": ints()}), "@x is not a mutable global"),
        (safetensors.numpy.save(GOOD | {"g1": ints(1)}), "@g1 must be 4xi32, but is 1xi32"),
        (safetensors.numpy.save(GOOD | {"g1": np.ones(4, "f4")}), "@g1 holds i32, but is F32"),
        (None, "cannot read"),
    ],
    ids=range(6),
)
def test_a_wrong_file_changes_nothing(tmp_path, contents, cause):
    state = state_with(V, V)
    if contents:
        (tmp_path / "state").write_bytes(contents)
    with pytest.raises(refc.ArgumentError, match=cause):
        state.restore(tmp_path / "state")
    assert not state["g0"].any()


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize(
    "declaration, use, cause",
    [
        ("mutable @g : tensor<4xf32>", "store %x, @g", "stores tensor<4xi32>, but @g holds"),
        ("@g : tensor<4xf32>", "load @g", "gives tensor<4xi32>, but @g holds tensor<4xf32>"),
        (f"@g : {V}", "store %x, @g", "@g, which is immutable"),
        (f"@g : {V}", "load @h", "@h, which is not defined"),
        (f"@g : {V}", "load @main", "@main, which is a func.func"),
        (f"@g : {V} = dense<1> : tensor<3xi32>", "load @g", "but its value is tensor<3xi32>"),
        (f"@g = #util.byte_pattern<256> : {V}", "load @g", "from 0 to 255"),
        ("@g : tuple<>", "load @g", "a ranked tensor type or a scalar type"),
    ],
)
def test_misuse_is_named(target, declaration, use, cause):
    text = (
        f"util.global {declaration} func.func @main(%x: {V}) {{ util.global.{use} : {V} return }}"
    )
    with pytest.raises(refc.CompileError, match=f"<string>:1:.*{cause}"):
        refc.compile_str(text, [target])


COUNTER = """
util.global mutable @step = dense<START> : tensor<i64>
ml_program.global mutable @rate(0.5 : f64) : f64
func.func @main() {
  %p = util.global.address @step : !util.ptr<tensor<i64>>
  %0 = util.global.load.indirect %p : !util.ptr<tensor<i64>> -> tensor<i64>
  %1 = stablehlo.add %0, %0 : tensor<i64>
  util.global.store %1, @step : tensor<i64>
  %2 = ml_program.global_load @rate : f64
  %3 = arith.mulf %2, %2 : f64
  ml_program.global_store @rate = %3 : f64
  return
}
"""


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_demotion_narrows_globals_with_their_values_and_stores(target):
    flags = ["--demote-i64-to-i32", "--demote-f64-to-f32"]
    module = refc.load(refc.compile_str(COUNTER.replace("START", "21"), [target], extra_args=flags))
    module.main()
    step, rate = refc.state_of(module).values()
    assert (step, step.dtype, rate, rate.dtype) == (42, np.int32, 0.25, np.float32)
    with pytest.raises(refc.CompileError, match="global holds 4294967296, which does not fit"):
        refc.compile_str(COUNTER.replace("START", str(2**32)), [target], extra_args=flags)
