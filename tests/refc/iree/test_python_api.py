"""Scripts for IREE's Python packages, with only their imports changed."""

import copy
import json
import os
from importlib import import_module

import numpy as np
import pytest

import refc
from refc.iree import compiler, runtime
from tests.gpus import device_for

COUNTER = """
module @count.er {
  util.global private mutable @total = dense<0.0> : tensor<2xf32>
  func.func @add(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
    %old = util.global.load @total : tensor<2xf32>
    %new = stablehlo.add %old, %x : tensor<2xf32>
    util.global.store %new, @total : tensor<2xf32>
    return %old, %new : tensor<2xf32>, tensor<2xf32>
  }
}"""
SET_ROW = """
func.func @main(%x: tensor<2x2xi32>, %at: tensor<1xi32>, %row: tensor<2xi32>) -> tensor<2x2xi32> {
  %0 = "mhlo.scatter"(%x, %at, %row) ({
  ^bb0(%old: tensor<i32>, %new: tensor<i32>):
    "mhlo.return"(%new) : (tensor<i32>) -> ()
  }) {scatter_dimension_numbers = #mhlo.scatter<update_window_dims = [0],
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>}
    : (tensor<2x2xi32>, tensor<1xi32>, tensor<2xi32>) -> tensor<2x2xi32>
  return %0 : tensor<2x2xi32>
}"""
X = np.array([1, 2], np.float32)


def identity(*types, attributes=""):
    tensors = ", ".join(f"tensor<{x}>" for x in types)
    arguments = ", ".join(f"%x{n}: tensor<{x}>" for n, x in enumerate(types))
    names = ", ".join(f"%x{n}" for n in range(len(types)))
    text = (
        f"func.func @main({arguments}) -> ({tensors}) {attributes} {{ return {names} : {tensors} }}"
    )
    binary = compiler.compile_str(text, target_backends=["vmvx"])
    return runtime.load_vm_flatbuffer(binary, backend="vmvx").main


def script(compiler, runtime, backend, path):
    """Gives all that it observes."""
    seen = [compiler.compile_str(COUNTER, target_backends=[backend], output_file=str(path))]
    config = runtime.Config(runtime.TARGET_BACKEND_TO_DRIVER[backend])
    vm_module = runtime.VmModule.copy_buffer(config.vm_instance, path.read_bytes())
    context = runtime.SystemContext(config=config)
    context.add_vm_module(vm_module)
    add = context.modules.count_er["add"]
    _, total = add(runtime.asdevicearray(config.device, [1, 2], dtype=np.float32))
    old, new = add(total)
    seen += [vm_module.name, repr(new), new.shape, new.to_host().tolist(), (old * 2).tolist()]
    seen += [float(new[1]), type(copy.deepcopy(new)), np.asarray(new).dtype]
    fresh = runtime.load_vm_module(runtime.VmModule.mmap(config.vm_instance, str(path)), config)
    seen.append(fresh.add(X)[1].to_host().tolist())
    for error, mistake in [
        (compiler.CompilerToolError, lambda: compiler.compile_str("?", target_backends=[backend])),
        (ValueError, lambda: compiler.compile_str(COUNTER, input_type="fortran")),
        (ValueError, lambda: add(np.zeros(3, np.float32))),
        (ValueError, lambda: runtime.Config("abacus")),
        (ValueError, lambda: context.add_vm_module(vm_module)),
        (KeyError, lambda: fresh["subtract"]),
        (AttributeError, lambda: fresh.subtract),
    ]:
        with pytest.raises(error):
            mistake()
    return seen


def test_a_script_sees_what_it_sees_with_iree(tool, tmp_path):
    tool("iree-compile")
    real = import_module("iree.compiler"), import_module("iree.runtime")
    expected = script(*real, "vmvx", tmp_path / "real.vmfb")
    for backend in ("vmvx", "llvm-cpu"):
        assert script(compiler, runtime, backend, tmp_path / backend) == expected


def test_a_script_of_2022():
    flags = """--mlir-print-ir-after-failure --iree-llvm-target-triple=arm64-apple-darwin21.5.0
    --iree-flow-demote-i64-to-i32 --iree-vulkan-target-triple=m1-moltenvk-macos
    --iree-llvm-target-cpu-features=host --iree-mhlo-demote-i64-to-i32=false""".split()  # noqa: SIM905
    binary = compiler.compile_str(
        SET_ROW, target_backends=["vulkan"], input_type="mhlo", extra_args=flags
    )
    vm_module = runtime.VmModule.from_flatbuffer(binary)
    config = runtime.Config(device_for("vulkan").replace(":", "://"))
    x = runtime.asdevicearray(config.device, np.zeros((2, 2), np.int32))
    result = runtime.load_vm_module(vm_module, config).main(x, np.int32([1]), np.int32([5, 6]))
    assert not result.is_host_accessible
    assert result.to_host().tolist() == [[0, 0], [5, 6]]


def test_arguments_may_have_the_types_that_iree_takes():
    results = identity("i1", "ui32", "f64", "i64")(
        np.int8(1), np.int32(-1), np.float32(2), np.int32(3)
    )
    assert [x.to_host().item() for x in results] == [True, 2**32 - 1, 2, 3]
    with pytest.raises(refc.ArgumentError, match="must be f32, but is f64"):
        identity("f32")(np.float64(1))


def with_abi(abi):
    return identity(
        "2xf32", "f32", attributes=f"attributes {{iree.abi = {json.dumps(json.dumps(abi))}}}"
    )


def test_values_are_nested_as_the_abi_attribute_says():
    x = ["ndarray", "f32", 1, 2]
    arguments = [["stuple", x], ["named", "by", ["sdict", ["k", "f32"]]]]
    main = with_abi({"a": arguments, "r": [["sdict", ["x", ["slist", x, None]], ["y", "f32"]]]})
    result = main((X,), by={"k": 3.0})
    assert (list(result["x"][0]), result["x"][1], float(result["y"])) == ([1, 2], None, 3)
    with pytest.raises(ValueError, match=r"takes \(_, by\)"):
        main((X,), to=1)
    with pytest.raises(ValueError, match="the keys"):
        main((X,), {})
    with pytest.raises(refc.ArtifactError, match="malformed"):
        with_abi({"a": arguments, "r": [x]})


def test_parameters_come_through_a_provider():
    text = """
    util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2xf32>
    func.func @main() -> tensor<2xf32> {
      %w = util.global.load @w : tensor<2xf32>
      return %w : tensor<2xf32>
    }"""
    config, index = runtime.Config("local-sync"), runtime.ParameterIndex()
    index.add_buffer("w", X)
    modules = runtime.load_vm_modules(
        runtime.create_io_parameters_module(
            config.vm_instance, index.create_provider(scope="model")
        ),
        runtime.create_hal_module(config.vm_instance, config.device),
        runtime.VmModule.copy_buffer(
            config.vm_instance, compiler.compile_str(text, target_backends=["vmvx"])
        ),
        config=config,
    )
    assert list(modules[-1].main()) == [1, 2]


def test_flags_of_the_process():
    runtime.flags.parse_flags("--task_topology_group_count=3")
    assert os.environ["REFC_THREADS"] == "3"
    with pytest.raises(ValueError, match="did you mean --task_topology_group_count"):
        runtime.flags.parse_flags("--task_topology_groups=3")
    assert {"local-task", "local-sync", "vulkan"} <= set(runtime.query_available_drivers())
