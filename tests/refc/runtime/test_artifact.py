import struct

import numpy as np
import pytest

import refc
from refc.runtime.artifact import ALIGNMENT, MAGIC, Artifact

PROGRAM = """
func.func @main(%x: tensor<3xi32>) -> tensor<3xi32> {
  %c = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
  %y = stablehlo.multiply %x, %c : tensor<3xi32>
  return %y : tensor<3xi32>
}
func.func @"odd name\\22); import os"() -> tensor<i1> {
  %c = stablehlo.constant dense<true> : tensor<i1>
  return %c : tensor<i1>
}
"""


@pytest.fixture(scope="module")
def artifact():
    return refc.compile_str(PROGRAM, ["cpu", "reference"])


@pytest.mark.parametrize("device", ["cpu", "local-task", "reference"])
def test_a_file_holds_every_function_and_constant(artifact, tmp_path, device):
    (tmp_path / "saved").write_bytes(artifact)
    module = refc.load(tmp_path / "saved", device)
    assert module.main(np.int32([5, 5, 5])).tolist() == [5, 10, 15]
    assert module['odd name"); import os']()


def test_constants_are_mapped_aligned(artifact, tmp_path):
    (tmp_path / "saved").write_bytes(artifact)
    opened = Artifact(tmp_path / "saved")
    assert [opened.constant(n).ctypes.data % ALIGNMENT for n in range(4)] == [0] * 4


def test_compiling_again_gives_the_same_bytes(artifact):
    assert refc.compile_str(PROGRAM, ["cpu", "reference"]) == artifact


def test_any_truncation_is_refused(artifact):
    for length in [
        0,
        5,
        30,
        *np.random.default_rng(0).integers(len(artifact) - ALIGNMENT, size=40),
    ]:
        with pytest.raises(refc.ArtifactError):
            refc.load(artifact[:length])


def test_damaged_code_is_never_run(artifact):
    at = artifact.index(b"stablehlo.multiply") + 3000
    damaged = artifact[:at] + bytes([artifact[at] ^ 1]) + artifact[at + 1 :]
    with pytest.raises(refc.ArtifactError, match="damaged"):
        refc.load(damaged)


def test_a_later_format_is_named(artifact):
    with pytest.raises(refc.ArtifactError, match="format 99"):
        refc.load(MAGIC + struct.pack("<I", 99) + artifact[len(MAGIC) + 4 :])


def test_a_damaged_global_is_refused():
    text = """
    util.global private mutable @word = dense<[119, 120, 121, 122]> : tensor<4xi8>
    func.func @main() -> tensor<4xi8> {
      %word = util.global.load @word : tensor<4xi8>
      return %word : tensor<4xi8>
    }"""
    with pytest.raises(refc.ArtifactError, match="damaged"):
        refc.load(refc.compile_str(text, ["reference"]).replace(b"wxyz", b"wxya"))


@pytest.mark.parametrize("function", [refc.load, refc.state_of])
@pytest.mark.parametrize("value", [None, 10**12])
def test_what_is_no_artifact_or_module_is_named(function, value):
    with pytest.raises(refc.Error, match=f"not {type(value).__name__}"):
        function(value)
