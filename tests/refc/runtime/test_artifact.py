import json
import struct
import zlib

import numpy as np
import pytest

import refc
from refc.runtime.artifact import ALIGNMENT, MAGIC, Artifact, ArtifactWriter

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
        *np.random.default_rng(0).integers(len(artifact), size=40),
        len(artifact) - 1,
    ]:
        with pytest.raises(refc.ArtifactError):
            refc.load(artifact[:length])


def test_a_change_of_any_byte_is_refused():
    artifact = refc.compile_str(PROGRAM, ["reference"])
    for at in range(len(artifact)):
        damaged = artifact[:at] + bytes([artifact[at] ^ 3]) + artifact[at + 1 :]
        with pytest.raises(refc.ArtifactError):
            Artifact(damaged)
    with pytest.raises(refc.ArtifactError, match="damaged"):
        Artifact(artifact + bytes(ALIGNMENT))


def test_a_damaged_constant_is_never_used(artifact):
    with pytest.raises(refc.ArtifactError, match="damaged"):
        refc.load(artifact.replace(np.int32([1, 2, 3]).tobytes(), np.int32([1, 2, 4]).tobytes()))


def test_large_blobs_are_checked_too():
    writer = ArtifactWriter()
    numbers = [writer.add_blob(bytes([n]) * (9 << 20)) for n in (1, 2)]
    whole = writer.finish({}, {"cpu": {"globals": {}}})
    assert [Artifact(whole).constant(number)[0] for number in numbers] == [1, 2]
    with pytest.raises(refc.ArtifactError, match="damaged"):
        Artifact(whole[:-1] + b"\0")


@pytest.mark.parametrize(
    "manifest",
    [
        *("", "[" * 10**5, "[]", '{"functions": {}, "targets": {}, "blobs": []}'),
        json.dumps({"functions": {}, "targets": {"cpu": {}}, "blobs": [{"size": "1"}]}),
    ],
    ids=range(5),
)
def test_a_checksum_does_not_make_a_manifest(manifest):
    text = manifest.encode()
    start = MAGIC + struct.pack("<IIQ", 2, zlib.crc32(text, 1), len(text)) + text
    with pytest.raises(refc.ArtifactError, match="malformed"):
        refc.load(start + bytes(-len(start) % ALIGNMENT))


def test_a_large_constant_is_a_blob_for_the_reference_too():
    w = np.arange(5000, dtype=np.int32)
    text = f"""func.func @main() -> tensor<5000xi32> {{
      %w = stablehlo.constant dense<"0x{w.tobytes().hex()}"> : tensor<5000xi32>
      return %w : tensor<5000xi32>
    }}"""
    artifact = refc.compile_str(text, ["reference"])
    assert len(artifact) < 1.1 * w.nbytes and (refc.load(artifact).main() == w).all()


@pytest.mark.parametrize(("version", "advice"), [(1, "compile it again"), (99, "upgrade refc")])
def test_another_format_is_named(artifact, version, advice):
    with pytest.raises(refc.ArtifactError, match=f"format {version}, .*{advice}"):
        refc.load(MAGIC + struct.pack("<I", version) + artifact[len(MAGIC) + 4 :])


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
