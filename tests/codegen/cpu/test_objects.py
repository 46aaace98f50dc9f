import ctypes

import pytest
from llvmlite import binding as llvm

from refc.abi.processors import Processor, host_instruction_sets
from refc.codegen.cpu import objects
from refc.runtime.cpu.native import NativeCode
from tests.codegen.cpu.object_files import read_object

LARGE_FRAME = """
define i64 @answer() nounwind {
  %frame = alloca [20000 x i8], align 64
  store volatile double 21.0, ptr %frame
  %half = load volatile double, ptr %frame
  %whole = fmul double %half, 2.0
  %result = fptosi double %whole to i64
  ret i64 %result
}
"""


def large_frame_for(processor):
    module, machine = llvm.parse_assembly(LARGE_FRAME), processor.target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return objects.emit(module, processor, processor.target_machine())


@pytest.mark.parametrize("output", ["loadable", "linkable"])
@pytest.mark.parametrize("system", ["linux", "macos", "windows"])
@pytest.mark.parametrize("name", ["sse2", "neon"])
def test_large_frames_and_floats_need_no_library(name, system, output):
    found = read_object(large_frame_for(Processor(name, system, output=output)))
    assert (found.defined, found.undefined) == (["_" * (system == "macos") + "answer"], [])


@pytest.mark.skipif("sse2" not in host_instruction_sets(), reason="runs x86-64 code")
def test_the_stack_probe_of_windows_runs():
    code = NativeCode("sse2", [large_frame_for(Processor("sse2", "windows"))])
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(code.address("answer"))() == 42
