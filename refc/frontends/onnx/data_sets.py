"""Reads the test data that come with a model, as in ONNX's own tests and its model zoo.

Beside the model, each folder `test_data_set_N` has the files `input_N.pb` and `output_N.pb`.
"""

from itertools import count, takewhile
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import TensorProto

from refc.elements import Array
from refc.errors import ArgumentError
from refc.files import note_read
from refc.frontends.onnx.weights import Weights


def read_data_sets(model: Path) -> dict[str, tuple[list[Array], list[Array]]]:
    """Returns the arguments and the expected results in each folder, by the folder's name."""
    folders = sorted(x for x in model.parent.glob("test_data_set_*") if x.is_dir())
    return {x.name: (_tensors(x, "input"), _tensors(x, "output")) for x in folders}


def _tensors(folder: Path, side: str) -> list[Array]:
    paths = takewhile(Path.is_file, (folder / f"{side}_{n}.pb" for n in count()))
    return list(map(_tensor, paths))


def _tensor(path: Path) -> Array:
    note_read(path, "test's arrays")
    try:
        return Weights(str(path)).read(TensorProto.FromString(path.read_bytes()))
    except DecodeError:
        raise ArgumentError("this is no ONNX tensor", str(path)) from None
