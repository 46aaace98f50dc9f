"""Defines a mutant, which interprets a program rightly but for the ops that it is written for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np
from xdsl.ir import Block

from refc.conformance.suite.writing import full_names
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Op
from refc.dialects.core.types import element_of
from refc.dialects.upstream.func import entry_points
from refc.elements import Array
from refc.lowering.text import parse


class Site:
    """Is one op as it is about to run, which a fault may run with other operands or attributes."""

    def __init__(self, op: Op, env: Interpreter) -> None:
        self.op: Any = op
        self.operands: list[Array] = env.all(op.operands)

    def results(self, *operands: Any, **attributes: Any) -> list[Array]:
        """Returns fresh copies of the right results. The given operands replace the first ones."""
        op, env = self.op.clone(), Interpreter()
        for name, value in attributes.items():
            field = next(vars(cls)[name] for cls in type(op).__mro__ if name in vars(cls))
            op.properties[field.key] = field.kind.encode(value)
        stand_ins = Block(arg_types=op.operand_types).args
        op.operands = stand_ins
        given = [*operands, *self.operands[len(operands) :]]
        for value, x, original in zip(stand_ins, given, self.operands, strict=True):
            env[value] = np.asarray(x).astype(original.dtype)
        env.step(op)
        return [np.array(x, order="C") for x in env.all(op.results)]

    def result(self, *operands: Any, **attributes: Any) -> Array:
        return self.results(*operands, **attributes)[0]


# A fault takes the site and its operands. It returns the first results, or None to be right.
Fault = Callable[..., Any]


@dataclass(frozen=True)
class Mutant:
    name: str
    op: str
    dtypes: Sequence[str]  # These patterns match the element type of the op's first operand.
    fault: Fault

    def __call__(self, text: str, arguments: Sequence[Array]) -> list[Array]:
        body = _main_of(text)
        return list(map(np.asarray, _Mutated(self, body).run(body, arguments)))

    def changes(self, op: Op) -> bool:
        if op.name != self.op:
            return False
        element = str(element_of((*op.operands, *op.results)[0]))
        return any(fnmatchcase(element, pattern) for pattern in self.dtypes)


@lru_cache(maxsize=64)
def _main_of(text: str) -> Block:
    return next(f.body for f in entry_points(parse(text)) if f.sym_name == "main")


class _Mutated(Interpreter):
    def __init__(self, mutant: Mutant, main: Block) -> None:
        super().__init__()
        self._mutant, self._main = mutant, main

    def step(self, op: Op) -> None:
        super().step(op)
        if op.parent is self._main and self._mutant.changes(op):
            site = Site(op, self)
            wrong = self._mutant.fault(site, *site.operands)
            listed = [] if wrong is None else wrong if isinstance(wrong, list) else [wrong]
            for result, x in zip(op.results, listed, strict=False):
                self[result] = np.broadcast_to(x, self[result].shape).astype(self[result].dtype)


MUTANTS: dict[str, Mutant] = {}


def mutant(ops: str, dtypes: str = "*") -> Callable[[Fault], Fault]:
    """Registers a mutant for each of the `ops`, under the name `OP:FUNCTION`."""

    def register(fault: Fault) -> Fault:
        for op in full_names(ops):
            name = f"{op.partition('.')[2]}:{fault.__name__.replace('_', '-')}"
            MUTANTS[name] = Mutant(name, op, dtypes.split(), fault)
        return fault

    return register
