"""Binds a LAPACK routine to the sizes of a call: finds its address, and lays out its arguments.

The CPU's native code runs a binding as `refc/abi/bindings.py` encodes it, and `Binding.run` does
the same from Python for the other targets.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import import_module
from itertools import chain
from typing import Any, cast

import numpy as np

from refc.abi import bindings as abi
from refc.abi.bindings import Fill, Place
from refc.abi.signatures import TensorSpec
from refc.elements import Array
from refc.errors import ExecutionError
from refc.host.lapack.arguments import INT, Argument, Optimal, Tensor, Work
from refc.host.lapack.conventions import PRECISIONS, ROUTINES
from refc.host.layouts import ALIGNMENT, aligned_empty

_Routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * abi.MOST_ARGUMENTS)
_CONSTANT_BYTES = 16  # Each constant has room for a complex number.
_LARGEST_INT = 2**31 - 1
_CALL_CYCLES = 1000  # Even the smallest matrix takes this long.
_LEAST_TASK_CYCLES = 10_000  # A task this long repays handing it to another thread.
_TASKS_PER_THREAD = 4
_LEAST_THREADED_CYCLES = 50_000  # LAPACK may start its own threads for a matrix that takes so long.
# For one that takes longer than this it depends on them, so refc's threads must not share a batch.
_MOST_SHARED_CYCLES = 500_000


@cache
def _address_of(name: str) -> int:
    """Returns the address of a routine, which SciPy exports as a capsule named by its signature."""
    modules = [import_module(f"scipy.linalg.cython_{x}") for x in ("lapack", "blas")]
    [capsule] = (x.__pyx_capi__[name] for x in modules if name in x.__pyx_capi__)
    api, text, value = ctypes.pythonapi, ctypes.c_char_p, ctypes.py_object
    signature = ctypes.PYFUNCTYPE(text, value)(("PyCapsule_GetName", api))(capsule)
    if b"int *" not in signature:
        raise ExecutionError("calls of LAPACK need a SciPy whose LAPACK has 32-bit integers")
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, value, text)(("PyCapsule_GetPointer", api))
    return int(pointer(capsule, signature))


@dataclass
class Binding:
    """A routine with all its arguments, for a batch of `matrices`. See `refc/abi/bindings.py`."""

    matrices: int
    cycles: float = 0  # Each matrix takes about this long.
    routine: int = 0
    arguments: list[Place] = field(default_factory=list)
    fills: list[Fill] = field(default_factory=list)
    constants: bytes = b""
    workspace_bytes: int = 2 * ALIGNMENT  # Native code gathers the arguments at its start.
    guarded: Tensor | None = None

    @property
    def may_use_threads(self) -> bool:
        """Whether LAPACK is likely to share one matrix among threads of its own."""
        return self.cycles >= _LEAST_THREADED_CYCLES

    def tasks(self, threads: int) -> int:
        worthwhile = int(self.matrices * (self.cycles + _CALL_CYCLES) // _LEAST_TASK_CYCLES)
        is_shared = threads > 1 and self.cycles <= _MOST_SHARED_CYCLES
        most = _TASKS_PER_THREAD * threads if is_shared else 1
        return max(min(self.matrices, worthwhile, most), 1)

    def encode(self, tasks: int) -> Array:
        """Returns the words that native code reads."""
        start = 8 * (abi.FILLS + abi.FILL_WORDS * len(self.fills))
        places = [
            x._replace(offset=start + x.offset) if x.base == abi.BINDING else x
            for x in self.arguments
        ]
        places += places[-1:] * (abi.MOST_ARGUMENTS - len(places))
        a = self.guarded
        guard = (a.size * (1 + a.is_complex), a.real.itemsize) if a else (0, 0)
        words = [self.routine, self.matrices, tasks, self.workspace_bytes, *guard]
        words += [*chain(places[-1], *places), len(self.fills)]
        words += [n for target, source, size in self.fills for n in (*target, *source, size)]
        return np.concatenate([np.array(words, np.int64), np.frombuffer(self.constants, np.int64)])

    def run(self, tensors: Sequence[Array]) -> None:
        """Calls the routine from Python, on contiguous operands and results."""
        workspace = aligned_empty((self.workspace_bytes,), np.dtype(np.uint8))
        constants = np.frombuffer(self.constants, np.uint8)
        bases = [x.ctypes.data for x in (constants, workspace, *tensors)]
        unused = [0] * (abi.MOST_ARGUMENTS - len(self.arguments))
        for matrix in range(self.matrices):

            def at(place: Place, matrix: int = matrix) -> int:
                return bases[place.base] + place.offset + matrix * place.stride

            for target, source, size in self.fills:
                if source.base == abi.ZEROS:
                    ctypes.memset(at(target), 0, size)
                else:
                    ctypes.memmove(at(target), at(source), size)
            first = tensors[0].reshape(self.matrices, tensors[0].size // self.matrices)[matrix]
            if self.guarded and not np.isfinite(first).all():
                ctypes.c_int32.from_address(at(self.arguments[-1])).value = abi.NOT_FINITE
            elif self.routine:
                _Routine(self.routine)(*map(at, self.arguments), *unused)

    def add(self, argument: Argument) -> None:
        match argument:
            case Tensor():
                place = _place_of(argument)
                place = place._replace(offset=argument.skipped * argument.dtype.itemsize)
            case Work(dtype, size, source):
                place = Place(abi.WORKSPACE, self.workspace_bytes)
                self.workspace_bytes += (size * dtype.itemsize // ALIGNMENT + 1) * ALIGNMENT
                if source:
                    self.fills.append(Fill(place, _place_of(source), size * dtype.itemsize))
            case _:
                place = Place(abi.BINDING, len(self.constants))
                self.constants += _constant(argument).tobytes()
        self.arguments.append(place)


def bind(
    target: str, config: Mapping[str, Any], ins: Sequence[TensorSpec], outs: Sequence[TensorSpec]
) -> Binding:
    """Raises `ValueError` or `TypeError` unless these are the types and settings of the target."""
    try:
        import_module("scipy")
    except ImportError:
        raise ExecutionError("calls of LAPACK need SciPy: pip install scipy") from None
    return _bind(target, tuple(config.items()), tuple(ins), tuple(outs))


@lru_cache(maxsize=256)
def _bind(
    target: str,
    config: tuple[tuple[str, Any], ...],
    ins: tuple[TensorSpec, ...],
    outs: tuple[TensorSpec, ...],
) -> Binding:
    routine, name = ROUTINES[target], target.removeprefix("lapack_")
    shapes = [cast(tuple[int, ...], x.shape) for x in (*ins, *outs)]
    main = max(range(len(ins)), key=lambda n: len(shapes[n]))
    batch, tensors = shapes[main][:-2], list[Tensor]()
    for position, (shape, spec) in enumerate(zip(shapes, (*ins, *outs), strict=True)):
        is_shared = not shape and position < len(ins)  # Only trsm's factor serves all matrices.
        if shape[: len(batch)] != batch and not is_shared:
            raise ValueError("its operands and results have different batches")
        tensors.append(Tensor(position, shape[len(batch) :][::-1], spec.dtype, is_shared))
    rows, columns = tensors[main].shape
    a = tensors[main].of(PRECISIONS[name[0]], rows, columns)
    arguments = routine.convention(*tensors, **dict(config))
    if isinstance(arguments[0], str):
        name, arguments = name[0] + arguments[0], arguments[1:]

    shortest = min(min(x.shape) for x in tensors[: len(ins)] if len(x.shape) == 2)
    binding = Binding(math.prod(batch), routine.cost * a.size * shortest)
    written = {x.position: x for x in arguments if isinstance(x, Tensor) and x.position >= len(ins)}
    if len(written) != len(outs):
        raise ValueError("it has the wrong number of results")
    for x in written.values():
        source = _place_of(x.source) if x.source else Place(abi.ZEROS)
        binding.fills.append(Fill(_place_of(x), source, x.size * x.dtype.itemsize))
    if shortest:
        binding.routine, binding.guarded = _address_of(name), a if routine.is_guarded else None
    for argument in _with_workspaces(binding.routine, arguments):
        binding.add(argument)
    return binding


def _place_of(x: Tensor) -> Place:
    return Place(abi.FIRST_TENSOR + x.position, 0, 0 if x.is_shared else x.size * x.dtype.itemsize)


def _constant(value: Any) -> Array:
    if isinstance(value, int) and value > _LARGEST_INT:
        raise ValueError(f"the size {value} does not fit LAPACK's 32-bit integers")
    given = value if isinstance(value, np.ndarray) else np.array(value, INT)
    return np.frombuffer(bytearray(given.tobytes().ljust(_CONSTANT_BYTES, b"\0")), given.dtype)


def _with_workspaces(routine: int, arguments: Sequence[Argument]) -> list[Argument]:
    """Queries the routine for each `Optimal` workspace, by passing -1 as its size."""
    query, answers = list[Array](), list[Array]()
    for x in arguments:
        query.append(_constant(x if isinstance(x, int | np.ndarray) else 0))
        if isinstance(x, Optimal):
            answers.append(query[-1].view(x.dtype))
            query.append(_constant(-1))
    if routine and answers:
        _Routine(routine)(*(x.ctypes.data for x in query), *[0] * (abi.MOST_ARGUMENTS - len(query)))
    # A size that comes back in an f32 may have been rounded down.
    sizes = (int(answer[0].real * (1 + 2.0**-20)) + 1 for answer in answers)
    sized: list[Argument] = []
    for x in arguments:
        sized += [Work(x.dtype, size := next(sizes)), size] if isinstance(x, Optimal) else [x]
    return sized
