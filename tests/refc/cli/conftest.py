from typing import NamedTuple

import pytest

from refc.cli import main

SCALE = """
func.func @main(%x: tensor<2x3xf32>, %by: tensor<f32>) -> (tensor<2x3xf32>, tensor<f32>) {
  %all = stablehlo.broadcast_in_dim %by, dims = [] : (tensor<f32>) -> tensor<2x3xf32>
  %y = stablehlo.multiply %x, %all : tensor<2x3xf32>
  return %y, %by : tensor<2x3xf32>, tensor<f32>
}
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `refc` in a folder that holds `scale.mlir`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.mlir").write_text(SCALE)

    def run(*argv):
        return Outcome(main(argv), *capsys.readouterr())

    return run
