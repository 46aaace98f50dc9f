"""C programs link the object file, and call the model."""

import platform
import subprocess

import numpy as np
import pytest

import refc
from refc.cli import main
from refc.runtime import safetensors
from tests.refc.compiler.library.calling import (
    BAD_ARGUMENT,
    FAILED,
    NO_MEMORY,
    STRICT,
    Caller,
    Refusal,
    output_of,
    tool,
    write_library,
)
from tests.support import assert_close, random_array

AWKWARD_NAME = 'a"b */ ??/ {0} é'
PROGRAM = """
util.global private mutable @total = dense<7> : tensor<4xi32>
util.global private mutable @last : tensor<?xi32>
util.global private @step : tensor<4xi32>
util.initializer {
  %first = util.global.load @total : tensor<4xi32>
  util.global.store %first, @step : tensor<4xi32>
  util.return
}

func.func @swap(%x: tensor<?xi32>) -> (tensor<?xi32>, tensor<4xi32>, tensor<4xi32>) {
  %old = util.global.load @last : tensor<?xi32>
  util.global.store %x, @last : tensor<?xi32>
  %total = util.global.load @total : tensor<4xi32>
  %step = util.global.load @step : tensor<4xi32>
  %new = stablehlo.add %total, %step : tensor<4xi32>
  util.global.store %new, @total : tensor<4xi32>
  return %old, %new, %new : tensor<?xi32>, tensor<4xi32>, tensor<4xi32>
}

func.func @open(%x: tensor<?x40xf32>, %w: tensor<40x40xf32>) -> tensor<?x40xf32> {
  %y = stablehlo.dot %x, %w : (tensor<?x40xf32>, tensor<40x40xf32>) -> tensor<?x40xf32>
  %z = stablehlo.dot %y, %w : (tensor<?x40xf32>, tensor<40x40xf32>) -> tensor<?x40xf32>
  return %z : tensor<?x40xf32>
}

func.func @"a\\22b */ ??/ {0} é"(%ok: tensor<i1>, %n: tensor<i32>) {
  stablehlo.custom_call @shape_assertion(%ok, %n)
      {error_message = "{0} is wrong {1} {}", has_side_effect = true}
      : (tensor<i1>, tensor<i32>) -> ()
  return
}
"""
RANDOM = np.random.default_rng(0)
WEIGHTS = random_array(RANDOM, (40, 40))
CALLS = [
    *(("swap", np.arange(n, dtype=np.int32)) for n in (3, 0, 100_000, 1)),
    *(("open", random_array(RANDOM, (n, 40)), WEIGHTS) for n in (1, 0, 3001, 5)),
]


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    compiler = ["cc", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    return Caller(PROGRAM, tmp_path_factory.mktemp("library"), compiler=compiler)


@pytest.mark.parametrize("threads", [1, 3])
def test_sizes_change_and_globals_last(caller, threads):
    reference = refc.load(refc.compile_str(PROGRAM, ["reference"]))
    opened, *answers = caller.run(CALLS, threads)
    assert opened == []
    for answer, (name, *arguments) in zip(answers, CALLS, strict=True):
        assert_close(answer, reference[name].results(*arguments))


def test_errors_are_codes_with_messages(caller):
    _, *answers = caller.run(
        [
            ("open", WEIGHTS[:, :7], WEIGHTS),
            ("open", WEIGHTS, WEIGHTS[0]),
            ("open", WEIGHTS),
            (AWKWARD_NAME, np.bool_(False), np.int32(-120)),
            (AWKWARD_NAME, np.bool_(True), np.int32(0)),
        ]
    )
    assert answers == [
        (BAD_ARGUMENT, "argument 0 of @open must be ?x40xf32, but has the shape [40, 7]"),
        (BAD_ARGUMENT, "argument 1 of @open must be 40x40xf32, but has the shape [40]"),
        (BAD_ARGUMENT, "the counts of inputs and outputs must be 2 and 1"),
        (FAILED, "model.mlir:28:3: -120 is wrong {1} {}"),
        [],
    ]


def test_any_allocation_may_fail_and_nothing_leaks(caller):
    calls = [CALLS[0], CALLS[-1], CALLS[-1]]
    expected, failures = caller.run(calls)[-1], 0
    while True:
        answers = caller.run(calls, failing_allocation=failures + 1)
        if not (refusals := [answer for answer in answers if isinstance(answer, Refusal)]):
            break
        failures += 1
        assert refusals[0].status == NO_MEMORY
        assert refusals[0].message.startswith("there is no memory for ")
        if not isinstance(answers[-1], Refusal):
            assert_close(answers[-1], expected, tolerance=0)
    assert failures >= 8


@pytest.fixture(scope="module")
def example(tmp_path_factory, pytestconfig):
    """Its source, and the folder of its library."""
    source, folder = pytestconfig.rootpath / "examples" / "from_c", tmp_path_factory.mktemp("c")
    outputs = [f"--static-library={folder / 'scores.o'}", f"--output={folder / 'scores.refc'}"]
    main(["compile", str(source / "scores.mlir"), *outputs])
    return source / "main.c", folder


def built(example, *flags):
    source, folder = example
    output_of(tool("cc"), *STRICT, *flags, f"-I{folder}", source, folder / "scores.o", cwd=folder)
    return folder / "a.out"


@pytest.mark.parametrize("flags", [[], ["-O2", "-fopenmp"]])
def test_the_example(example, flags):
    assert output_of(built(example, *flags)).decode().splitlines() == [
        *("0.018 0.924", "0.018 0.924", "0.500 0.500", "0.731 0.881"),
        "refused: argument 0 of @predict must be ?x3xf32, but has the shape [2, 4]",
        "4 rows in all",
    ]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86-64")
def test_a_processor_that_lacks_the_instructions_is_refused(example):
    command = [tool("qemu-x86_64"), "-cpu", "Nehalem", built(example)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "this processor lacks avx" in finished.stderr


def test_two_libraries_share_a_program_in_cpp(example, tmp_path):
    _, folder = example
    write_library("func.func @main() { return }", tmp_path / "2 b.o")
    (tmp_path / "main.cpp").write_text(
        """#include "scores.h"
        #include "2 b.h"
        int main() {
          refc_model a, b;
          return scores_open(&a, 0) || model_2_b_open(&b, 0) || model_2_b_main(&b, 0, 0);
        }"""
    )
    files = ["main.cpp", "2 b.o", folder / "scores.o"]
    output_of(tool("c++"), *STRICT, f"-I{folder}", *files, cwd=tmp_path)
    output_of(tmp_path / "a.out")


def test_named_parameters_are_built_in(tmp_path):
    text = """util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<9xf32>
    func.func @main() -> tensor<9xf32> {
      %w = util.global.load @w : tensor<9xf32>
      return %w : tensor<9xf32>
    }"""
    with pytest.raises(refc.CompileError, match="give it with --parameters"):
        write_library(text, tmp_path / "model.o")
    safetensors.write(path := tmp_path / "w.safetensors", {"w": WEIGHTS[0, :9]})
    write_library(text, tmp_path / "model.o", f"--parameters=model={path}")
    assert WEIGHTS[0, :9].tobytes() in (tmp_path / "model.o").read_bytes()


def test_a_host_call_is_refused_with_its_location(tmp_path):
    text = """func.func @main(%x: tensor<2xf32>) {
      check.expect_eq_const %x, dense<1.0> : tensor<2xf32>
      return
    }"""
    with pytest.raises(refc.CompileError, match=r"model.mlir:2:7: the call of .* needs Python"):
        write_library(text, tmp_path / "model.o")
    assert not list(tmp_path.iterdir())


def test_a_name_that_c_would_cut_short_is_refused(tmp_path):
    with pytest.raises(refc.CompileError, match="holds a NUL"):
        write_library(r'func.func @"a\00b"() { return }', tmp_path / "model.o")


@pytest.mark.parametrize(("name", "cause"), [("a.h", "needs a name"), ("no/a.o", "cannot write")])
def test_a_path_that_will_not_do_is_refused(tmp_path, name, cause):
    with pytest.raises(refc.CompileError, match=cause):
        write_library("func.func @main() { return }", tmp_path / name)
