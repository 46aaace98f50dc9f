"""An artifact's plans and constants, as the bytes that `tables.h` describes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from refc.abi.signatures import TensorSpec, own_tensors
from refc.errors import CompileError
from refc.host.rng import RNG_COUNTER
from refc.runtime.artifact import ALIGNMENT, Artifact

MOST_DIMENSIONS = 16
REQUEST_KINDS = ("result", "arena", "scratch", "fail")
_PROGRAM_WORDS = 8

Words = list[int]


class Tables:
    """Each method gives the words of one of the C structures."""

    def __init__(self, artifact: Artifact, version: int, vector_bytes: int) -> None:
        self._artifact, manifest = artifact, artifact.targets["cpu"]
        self._globals = {name: number for number, name in enumerate(manifest["globals"])}
        self._offsets: dict[int, int] = {}  # of each constant, by its blob
        self.kernels: dict[str, int] = {}  # the number of each symbol
        self.contents = bytearray(8 * _PROGRAM_WORDS)
        plans = manifest["functions"]
        program = [
            *(version, self._string(manifest["instruction_set"]), vector_bytes),
            *self._list(self._function(name, plans[name]) for name in artifact.functions),
            *self._list(self._first_value(*item) for item in manifest["globals"].items()),
            self._globals.get(RNG_COUNTER, -1),
        ]
        self.contents[: 8 * _PROGRAM_WORDS] = np.array(program, "<i8").tobytes()

    def _add(self, contents: bytes, alignment: int = 8) -> int:
        self.contents += bytes(-len(self.contents) % alignment)
        self.contents += contents
        return len(self.contents) - len(contents)

    def _string(self, text: str) -> int:
        return self._add(text.encode(errors="backslashreplace") + b"\0")

    def _list(self, items: Iterable[int | Sequence[int]]) -> Words:
        words = np.array(list(items), "<i8")
        return [self._add(words.tobytes()), len(words)]

    def _constant(self, blob: int) -> int:
        if blob not in self._offsets:
            self._offsets[blob] = self._add(self._artifact.constant(blob).tobytes(), ALIGNMENT)
        return self._offsets[blob]

    def _shape(self, shape: Sequence[int | None], registers: Iterator[int]) -> Words:
        if len(shape) > MOST_DIMENSIONS:
            most = f"at most {MOST_DIMENSIONS} dimensions, not {len(shape)}"
            raise CompileError(f"a static library's arguments, results and globals have {most}")
        return self._list(~next(registers) if size is None else size for size in shape)

    def _function(self, name: str, plan: dict[str, Any]) -> Words:
        signature, requests = self._artifact.functions[name], plan["requests"]
        inputs, outputs = list[Words](), list[Words]()
        for tensor, place in zip(signature["inputs"], plan["inputs"], strict=True):
            demand = f"argument {len(inputs)} of @{name} must be {TensorSpec.of(tensor)}"
            sizes = (register for _, register in place["sizes"])
            inputs.append(self._port(tensor, place["address"], sizes, demand))
        for tensor, place in zip(signature["outputs"], plan["outputs"], strict=True):
            address = requests[place["request"]]["address"]
            outputs.append(self._port(tensor, address, place["sizes"]))
        kernels = [
            (register, self.kernels.setdefault(symbol, len(self.kernels)))
            for symbol, register in plan["symbols"].items()
        ]
        return [
            *(self._string(name), signature["is_initializer"]),
            *(plan["is_parallel"], plan["most_arguments"]),
            *(len(own_tensors(signature, side)) for side in ("inputs", "outputs")),
            plan["first_write"],
            *self._list(self._artifact.words(plan["commands"])),
            *self._list(self._artifact.words(plan["registers"])),
            *self._list(kernels),
            *self._list((register, self._constant(blob)) for register, blob in plan["constants"]),
            *self._list(inputs),
            *self._list(outputs),
            *self._list(map(self._request, requests)),
        ]

    def _port(
        self, tensor: dict[str, Any], address: int, sizes: Iterable[int], demand: str = ""
    ) -> Words:
        number = self._globals[tensor["global"]] if "global" in tensor else -1
        return [number, address, *self._shape(tensor["shape"], iter(sizes)), self._string(demand)]

    def _request(self, request: dict[str, Any]) -> Words:
        location = request.get("location")
        return [
            REQUEST_KINDS.index(request["kind"]),
            *(request.get(register, 0) for register in ("size", "address", "capacity")),
            self._string(f"{location}: " if location else ""),
            self._string(request.get("message", "")),
            *self._list(request.get("values", [])),
        ]

    def _first_value(self, name: str, entry: dict[str, Any]) -> Words:
        shape = entry["initial_shape"]
        size = math.prod(shape) * TensorSpec.of(entry).dtype.itemsize
        return [
            *(self._string(name), entry["is_mutable"], size),
            *self._shape(shape, iter(())),
            *(self._constant(entry["value"]), len(self._artifact.constant(entry["value"]))),
        ]
