import numpy as np
import pytest

import refc
from refc.abi import processors
from refc.codegen.cpu import toolchain
from refc.runtime.artifact import Artifact
from tests.codegen.cpu.object_files import read_object
from tests.programs import arguments_of, attention
from tests.support import lowered, run

NEGATE = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.negate %x : tensor<3xf32>
  return %y : tensor<3xf32>
}
"""


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_every_instruction_set_gives_freestanding_code(name):
    text = lowered(attention, *arguments_of(attention))
    contents = refc.compile_str(text, extra_args=[f"--target-cpu={name}"])
    artifact = Artifact(contents)
    manifest = artifact.targets["cpu"]
    for blobs in ([manifest["replay"]], manifest["objects"]):  # Each list is linked by itself.
        files = [read_object(artifact.blob(blob)) for blob in blobs]
        assert {x for file in files for x in file.undefined} <= {
            x for f in files for x in f.defined
        }
    if name not in processors.host_instruction_sets():
        with pytest.raises(refc.ArtifactError, match=f"{name} code"):
            refc.load(contents)


def test_the_cache_spares_compiles_and_survives_damage(tmp_path, monkeypatch):
    compiles, lower = [], toolchain.llvm_text

    def counted(processor, source, symbol, imports):
        compiles.extend([symbol] * ("def kernel" in source))
        return lower(processor, source, symbol, imports)

    monkeypatch.setattr(toolchain, "llvm_text", counted)
    monkeypatch.setenv("REFC_CACHE_DIR", str(tmp_path))
    x = np.float32([1, -2, 3])
    for expected_compiles in (1, 1):
        assert run(NEGATE, x)[0].tolist() == [-1, 2, -3]
        assert len(compiles) == expected_compiles
    smallest = min(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    smallest.write_bytes(smallest.read_bytes()[:-9])
    assert run(NEGATE, x)[0].tolist() == [-1, 2, -3]
    assert len(compiles) == 2
