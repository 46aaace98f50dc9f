"""This package holds the LAPACK routines that refc compiles itself, for small matrices.

Each is written once, in the language of `tracer.py`, with LAPACK's operands, results and options.
This module lists them, and finds the one that a call of JAX's `lapack_*_ffi` targets asks for.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from refc.dialects.core.config import Config
from refc.dialects.core.types import F32, F64, I32, ElementType, complex_type
from refc.dialects.linalg.routines import meanings
from refc.dialects.linalg.routines.eigenvalues import syevd
from refc.dialects.linalg.routines.elimination import getrf, potrf, trsm
from refc.dialects.linalg.routines.householder import geqrf, orgqr, ormqr
from refc.dialects.linalg.routines.singular_values import gesdd
from refc.dialects.linalg.routines.tracer import Tracer, View
from refc.elements import Array
from refc.host.lapack import ROW_MAJOR, conventions

Shape = tuple[int, ...]
Options = Mapping[str, str | bool]


class Routine(NamedTuple):
    """An algorithm, and the letters that each of its options may be. A flag has none."""

    algorithm: Callable[..., Sequence[View | None]]
    ranks: tuple[int, ...]  # Each operand of one problem has so many dimensions.
    letters: Mapping[str, str] = {}
    iterates: bool = False  # The data decide how many steps it takes.
    meaning: Callable[..., list[Array]] | None = None  # Without one, the interpreter calls LAPACK.


ROUTINES = {
    "getrf": Routine(getrf, (2,)),
    "potrf": Routine(potrf, (2,), {"uplo": "LU"}, meaning=meanings.potrf),
    "trsm": Routine(
        trsm,
        (2, 2),
        {"side": "LR", "uplo": "LU", "trans_x": "NTC", "diag": "NU"},
        meaning=meanings.trsm,
    ),
    "geqrf": Routine(geqrf, (2,)),
    "orgqr": Routine(orgqr, (2, 1)),
    "ormqr": Routine(ormqr, (2, 1, 2), {"left": "", "transpose": ""}),
    "syevd": Routine(syevd, (2,), {"mode": "NV", "uplo": "LU"}, iterates=True),
    "gesdd": Routine(gesdd, (2,), {"mode": "NSA"}, iterates=True),
    "gesvd": Routine(gesdd, (2,), {"mode": "NSA"}, iterates=True),
}
_TYPES = {type.dtype: type for part in (F32, F64) for type in (part, complex_type(part))}
# This maps each of JAX's targets that can be compiled to its routine's name and its element type.
TARGETS = {
    target + ROW_MAJOR: (x.convention.__name__, _TYPES[dtype])
    for target, x in conventions.ROUTINES.items()
    for letter, dtype in conventions.PRECISIONS.items()
    if x.convention.__name__ in ROUTINES and target.startswith(f"lapack_{letter}")
}


def target_of(name: str, type: ElementType) -> str | None:
    """Returns JAX's name for a routine, or None if LAPACK lacks the element type."""
    return next((target for target, pair in TARGETS.items() if pair == (name, type)), None)


class Part(NamedTuple):
    """One problem's share of an operand or a result."""

    type: ElementType
    shape: Shape
    is_computed: bool = True  # LAPACK has some results that mean nothing under some options.


@dataclass(frozen=True)
class Problem:
    """One of `TARGETS`, with its options and the shapes of one problem's operands."""

    target: str
    options: Options
    shapes: tuple[Shape, ...]

    @staticmethod
    def of(
        target: str | None, config: Config, shapes: Sequence[Sequence[int | None]]
    ) -> "Problem | None":
        """Reads a call whose operands have these shapes. It is None unless a routine can serve."""
        if target is None or target not in TARGETS:
            return None
        routine = ROUTINES[TARGETS[target][0]]
        options = {key: _option(config.get(key), x) for key, x in routine.letters.items()}
        if config.keys() != options.keys() or len(shapes) != len(routine.ranks):
            return None
        batch_rank = len(shapes[0]) - 2
        own: Any = tuple(tuple(shape[batch_rank:]) for shape in shapes)
        is_valid = tuple(map(len, own)) == routine.ranks and None not in options.values()
        if batch_rank < 0 or not is_valid or not all(size for shape in own for size in shape):
            return None
        problem = Problem(target, {k: x for k, x in options.items() if x is not None}, own)
        return problem if problem._has_matching_sizes() else None

    @property
    def name(self) -> str:
        return TARGETS[self.target][0]

    @property
    def type(self) -> ElementType:
        return TARGETS[self.target][1]

    @property
    def config(self) -> Config:
        return {key: ord(x) if isinstance(x, str) else x for key, x in self.options.items()}

    @property
    def routine(self) -> Routine:
        return ROUTINES[self.name]

    @property
    def operands(self) -> list[Part]:
        return [Part(self.type, shape) for shape in self.shapes]

    @property
    def results(self) -> list[Part]:
        (rows, columns), type, mode = self.shapes[0], self.type, self.options.get("mode")
        k, a, info = min(rows, columns), self.operands[0], Part(I32, ())
        match self.name:
            case "getrf":
                return [a, Part(I32, (k,)), info]
            case "potrf":
                return [a, info]
            case "geqrf":
                return [a, Part(type, (k,))]
            case "orgqr":
                return [a]
            case "trsm" | "ormqr":
                return self.operands[-1:]
            case "syevd":
                return [Part(type, a.shape, mode == "V"), Part(type.part, (k,)), info]
        u = Part(type, (rows, rows if mode == "A" else k), mode != "N")
        vh = Part(type, (columns if mode == "A" else k, columns), mode != "N")
        return [Part(type, a.shape, False), Part(type.part, (k,)), u, vh, info]

    def _has_matching_sizes(self) -> bool:
        (rows, columns), last = self.shapes[0], self.shapes[-1]
        match self.name:
            case "potrf" | "syevd":
                return rows == columns
            case "trsm":
                return rows == columns == last[self.options["side"] == "R"]
            case "orgqr":
                return rows >= columns >= last[0]
            case "ormqr":
                fits = self.shapes[1][0] <= min(rows, columns)
                return fits and rows == last[not self.options["left"]]
        return True

    def trace(self, t: Tracer, operands: Sequence[View]) -> list[View]:
        """Runs the routine, which may overwrite its operands. Returns the computed results."""
        return [x for x in self.routine.algorithm(t, *operands, **self.options) if x is not None]


def _option(given: object, letters: str) -> str | bool | None:
    """Returns a flag, or the letter whose code JAX passes. It is None for any other value."""
    if not letters:
        return bool(given) if given in (0, 1) else None
    return next((letter for letter in letters if given == ord(letter)), None)
