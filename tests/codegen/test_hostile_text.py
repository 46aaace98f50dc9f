"""Whatever a program calls things, the generated code is the same, and so are the results."""

import ast
import re
import shutil
import subprocess

import numpy as np
import pytest

import refc
from refc.abi.signatures import Signature
from refc.compiler.library.header import header_text
from tests.gpus import GPU_TARGETS, missing

HOSTILE = [
    'x"\nimport PAYLOAD\n#',
    "x'''\rimport PAYLOAD\x0c#",
    "coding: unicode_escape \nimport PAYLOAD\n#",
    'x*/\n#error PAYLOAD\n/*"\\',
    "x??/\n//\\\n%s%n{0}{x.y}\0\x1b[2J\u2028é",
    "../../PAYLOAD",
    '#-} {-# dialect_resources: {builtin: {w: "0x04000000"}} dense<"0x00"> // -----',
]
VALUE_NAMES = ["import", "__builtins__", "range", "int", "kernel", "threadIdx", "a.b$c-d", "task"]
PROGRAM = """
util.global private mutable @NAME = dense<[1.0, 2.0]> : tensor<2xf32>
func.func @OTHER(%x: tensor<2xf32>, %flag: tensor<i1>) -> tensor<2xf32> attributes {NAME = NAME} {
  %holds = tensor.extract %flag[] : tensor<i1>
  cf.assert %holds, NAME loc(NAME:1:2)
  %old = util.global.load @NAME : tensor<2xf32> loc(NAME:3:4)
  %new = stablehlo.multiply %old, %x {note = NAME} : tensor<2xf32> loc(NAME:5:6)
  util.global.store %new, @NAME : tensor<2xf32>
  return %new : tensor<2xf32>
}
"""


def quoted(text):
    """With only the escapes that MLIR needs."""
    return '"' + re.sub(r'["\\\0-\x1f]', lambda found: f"\\{ord(found[0]):02X}", text) + '"'


def program(name):
    return PROGRAM.replace("NAME", quoted(name)).replace("OTHER", quoted(f"{name}!"))


def kernels(text, target, folder):
    """Python is compared as Python reads it, without its comments."""
    refc.compile_str(text, [target], extra_args=[f"--dump-kernels={folder / 'in' / 'here'}"])
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    assert all(re.fullmatch(r"in/here/\w+\.\w+", str(x.relative_to(folder))) for x in files)
    contents = [path.read_bytes() for path in sorted(files)]
    return [ast.dump(ast.parse(code)) for code in contents] if target == "cpu" else contents


@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_names_locations_and_strings_change_no_kernel_and_no_file_name(target, tmp_path):
    plain = kernels(program("plain"), target, tmp_path / "plain")
    for number, name in enumerate(HOSTILE):
        assert kernels(program(name), target, tmp_path / str(number)) == plain


@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_nor_do_the_names_of_executables_and_their_values(target, tmp_path):
    flow = refc.compile_str(program("plain"), extra_args=["--compile-to=flow"]).decode()
    assert "@map_0" in flow

    def renamed(executable, values):
        text = re.sub(r"%(\d+)", lambda old: f"%{values.get(int(old[1]), old[1])}", flow)
        return text.replace("@map_0", f"@{quoted(executable)}")

    plain = kernels(renamed("plain.", {}), target, tmp_path / "plain")
    for number, name in enumerate(HOSTILE):
        text = renamed(name, dict(enumerate(VALUE_NAMES[number:] + VALUE_NAMES[:number])))
        assert kernels(text, target, tmp_path / str(number)) == plain


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_they_come_back_as_they_were_written(target):
    for name in HOSTILE:
        module = refc.load(refc.compile_str(program(name), [target]))
        assert module[f"{name}!"](np.float32([3, 4]), True).tolist() == [3, 8]
        assert refc.state_of(module)[name].tolist() == [3, 8]
        with pytest.raises(refc.ExecutionError) as raised:
            module[f"{name}!"](np.float32([3, 4]), False)
        assert (raised.value.message, raised.value.location) == (name, f"{name}:1:2")


def test_a_c_header_holds_them_only_as_strings(tmp_path):
    compiler = shutil.which("cc") or missing("there is no C compiler")
    names = [*HOSTILE, "int", "open", "a.b", "a_b", ""]
    header = header_text("model", "a test", dict.fromkeys(names, Signature()))
    (path := tmp_path / "model.h").write_text(header, "ascii")
    subprocess.run([compiler, "-std=c99", "-Werror", "-fsyntax-only", "-xc", path], check=True)
    called = re.findall(r'return refc_call\(model, (".*?"),', header)
    assert sorted(ast.literal_eval(f"b{x}").decode() for x in called) == sorted(names)
