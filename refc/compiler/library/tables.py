"""Lays an artifact's plans and constants out as the bytes that `tables.h` describes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from refc.abi import requests
from refc.abi.plan import Plan
from refc.abi.signatures import TensorSpec
from refc.errors import CompileError
from refc.host.rng import RNG_COUNTER
from refc.runtime.artifact import ALIGNMENT, Artifact

MOST_DIMENSIONS = 16
REQUEST_KINDS = ("result", "arena", "scratch", "fail")
_PROGRAM_WORDS = 9
# CPUID's leaf 7 reports these: the low half is ECX of its first part, the high EAX of its second.
_CPUID_BITS = {"avx512vnni": 11, "avxvnni": 32 + 4, "avx512bf16": 32 + 5}

Words = list[int]


class Tables:
    """Each method gives the words of one of the C structures."""

    def __init__(self, artifact: Artifact, version: int, vector_bytes: int) -> None:
        self._artifact, manifest = artifact, artifact.targets["cpu"]
        self._globals = {name: number for number, name in enumerate(manifest["globals"])}
        self._offsets: dict[int, int] = {}  # This holds each constant's offset, by its blob.
        self.kernels: dict[str, int] = {}  # This holds the number of each symbol.
        self.contents = bytearray(8 * _PROGRAM_WORDS)
        plans, used = artifact.plans(manifest), manifest.get("extensions", ())
        program = [
            *(version, self._string(" ".join([manifest["instruction_set"], *used])), vector_bytes),
            sum(1 << bit for name, bit in _CPUID_BITS.items() if name in used),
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

    def _function(self, name: str, plan: Plan) -> Words:
        signature, inputs, outputs = plan.signature, list[Words](), list[Words]()
        owners = [-1] * len(signature.arguments) + self._numbers(signature.taken_globals)
        for owner, spec, place in zip(owners, signature.inputs, plan.inputs, strict=True):
            shape = self._shape(spec.shape, (register for _, register in place.sizes))
            demand = f"argument {len(inputs)} of @{name} must be {spec}"
            inputs.append([owner, place.address, *shape, self._string(demand)])
        owners = [-1] * len(signature.results) + self._numbers(signature.given_globals)
        for owner, spec, output in zip(owners, signature.outputs, plan.outputs, strict=True):
            shape = self._shape(spec.shape, iter(output.sizes))
            outputs.append([owner, plan.allocation_of(output).address, *shape, self._string("")])
        kernels = [
            (register, self.kernels.setdefault(symbol, len(self.kernels)))
            for symbol, register in plan.symbols.items()
        ]
        assert plan.first_write is not None
        return [
            *(self._string(name), signature.is_initializer, plan.is_parallel, plan.most_arguments),
            *(len(signature.arguments), len(signature.results), plan.first_write),
            *self._list(plan.commands),
            *self._list(plan.registers),
            *self._list(kernels),
            *self._list((register, self._constant(blob)) for register, blob in plan.constants),
            *self._list(inputs),
            *self._list(outputs),
            *self._list(map(self._request, plan.requests)),
        ]

    def _numbers(self, names: Iterable[str]) -> list[int]:
        return [self._globals[name] for name in names]

    def _request(self, request: requests.Request) -> Words:
        failure = request if isinstance(request, requests.Fail) else requests.Fail("", [], None)
        return [
            REQUEST_KINDS.index(requests.kind_of(request)),
            *(getattr(request, register, 0) for register in ("size", "address", "capacity")),
            self._string(f"{failure.location}: " if failure.location else ""),
            self._string(failure.message),
            *self._list(failure.values),
        ]

    def _first_value(self, name: str, entry: dict[str, Any]) -> Words:
        shape = entry["initial_shape"]
        size = math.prod(shape) * TensorSpec.of(entry).dtype.itemsize
        return [
            *(self._string(name), entry["is_mutable"], size),
            *self._shape(shape, iter(())),
            *(self._constant(entry["value"]), len(self._artifact.constant(entry["value"]))),
        ]
