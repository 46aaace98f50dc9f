"""Reads the elements of a model's tensors, from the model itself or from a data file beside it."""

import math
import os
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from refc.elements import Array
from refc.errors import CompileError, refuse_lfs_pointer
from refc.files import note_read
from refc.files.paths import real
from refc.frontends.arrays import Unsupported
from refc.frontends.onnx.tensors import element_type


class Weights:
    """Reads the tensors of the model in `filename`, which need not be a file."""

    def __init__(self, filename: str) -> None:
        self._filename = filename

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        named = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
        try:
            element_type(named.data_type)
            if any(size < 0 for size in tensor.dims):
                raise Unsupported("has a negative size")
            if isinstance(tensor, SparseTensorProto):
                return self._densified(tensor)
            is_external = tensor.data_location == TensorProto.EXTERNAL
            return self._external(tensor) if is_external else numpy_helper.to_array(tensor)
        except Unsupported as refusal:
            raise CompileError(f"the tensor '{named.name}' {refusal}", self._filename) from None
        except (ValueError, IndexError) as error:
            cause = f"the tensor '{named.name}' is damaged: {error}"
            raise CompileError(cause, self._filename) from None

    def _densified(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        (dense.reshape(-1) if indices.ndim == 1 else dense)[*np.atleast_2d(indices.T)] = values
        return dense

    def _external(self, tensor: TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        type, count = element_type(tensor.data_type), math.prod(tensor.dims)
        is_packed = type.bits < 8 and type.kind != "b"
        size = -(-count * type.bits // 8) if is_packed else count * type.bytes
        if int(entries.get("length", size)) not in (size, 0):
            raise Unsupported(f"needs {size} bytes, but its data have {entries['length']}")
        data = self._bytes(entries.get("location", ""), int(entries.get("offset", 0)), size)
        if is_packed:
            packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
            return np.asarray(numpy_helper.to_array(packed))
        return np.frombuffer(data, type.dtype).reshape(tuple(tensor.dims))

    def _bytes(self, location: str, offset: int, size: int) -> bytes:
        path = self._path_of(location)
        note_read(path, "model's data")
        if not path.is_file():
            raise Unsupported(f"is in the data file {path}, which is missing")
        try:
            with path.open("rb") as file:
                refuse_lfs_pointer(file.read(64), str(path))
                if not 0 <= offset <= (length := os.fstat(file.fileno()).st_size) - size:
                    where = f"{size} bytes at offset {offset} of {path}"
                    raise Unsupported(f"needs {where}, which has only {length}; is it truncated?")
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise Unsupported(f"is in {path}, which cannot be read: {error.strerror}") from None

    def _path_of(self, location: str) -> Path:
        """Refuses a path that leaves the model's folder, lest a model read any of the user's files.

        A link may lead to where the model's own link does, as in the Hugging Face cache.
        """
        model, spelled = Path(self._filename), PureWindowsPath(location)
        if not model.is_file():
            raise Unsupported(f"is in the data file {location}, so give the model by its path")
        path = model.parent / PurePosixPath(*spelled.parts)
        is_inside = real(path).is_relative_to(real(model.parent))
        if spelled.anchor or not (is_inside or self._is_beside_target(path, spelled)):
            raise Unsupported(
                f"is in the data file {location}, which is outside the model's folder"
            )
        return path

    def _is_beside_target(self, path: Path, spelled: PureWindowsPath) -> bool:
        return ".." not in spelled.parts and real(path).parent == real(Path(self._filename)).parent
