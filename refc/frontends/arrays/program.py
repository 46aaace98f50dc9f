"""This module holds the function that is being written, to which the whole library adds its ops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    ModuleOp,
    StringAttr,
)
from xdsl.ir import Attribute, Block

from refc.dialects.core.discovery import all_ops
from refc.dialects.core.op import Op, Value
from refc.dialects.core.verifier import verify
from refc.dialects.scalar.expression import Index
from refc.dialects.upstream import func
from refc.dialects.upstream.expressions import Emitter

_current: ContextVar["Program"] = ContextVar("program")


class Unsupported(Exception):
    """Signals a case that cannot be written. The message follows an op's name: "needs ..."."""


class Program(Emitter):
    """Builds one function. Inside `writing()`, new ops go to the end of `block`, at `location`."""

    def __init__(self) -> None:
        super().__init__(self._append)
        self.block = Block()
        self.location: LocationAttr = UNKNOWN_LOC
        self._deferred: list[Op] = []

    def _append(self, op: Op) -> None:
        op.location = self.location
        self.block.add_op(op)

    @contextmanager
    def writing(self) -> Iterator[None]:
        outer = _current.set(self)
        try:
            yield
        finally:
            _current.reset(outer)

    def locate(self, file: str, line: int, column: int) -> None:
        self.location = FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))

    def add_argument(self, type: Attribute) -> Value:
        return self.block.insert_arg(type, len(self.block.args))

    def defer(self, op: Op) -> None:
        """Adds `op` later, just before the block's terminator."""
        op.location = self.location
        self._deferred.append(op)

    def end_block(self, terminator: Op) -> None:
        self.block.add_ops(self._deferred)
        self.insert(terminator)

    @contextmanager
    def nested(self) -> Iterator[Block]:
        """Redirects new ops to a fresh block, which will become the body of a region."""
        outer = self.block, self._deferred
        self.block, self._deferred = Block(), []
        try:
            with self.scope():
                yield self.block
        finally:
            self.block, self._deferred = outer

    def common_size(self, x: Index, y: Index) -> Index:
        """Returns the size to which two broadcast, of which neither is the constant 1."""
        return y if x.known is None and y.known is not None else x

    def may_stretch(self, size: Index, target: Index) -> bool:
        """Returns whether a symbolic size broadcasts to `target` in the calls in which it is 1."""
        return False

    def finish(self, results: Sequence[Value]) -> ModuleOp:
        self.end_block(func.Return.build(values=results))
        function = func.Func.define("main", self.block)
        function.location = self.location
        verify(module := ModuleOp([function]))
        return module


def current() -> Program:
    return _current.get()


@cache
def op_named(name: str) -> type[Op]:
    """Returns the class of an op. A name without a dialect is taken to be StableHLO's."""
    full = name if "." in name else f"stablehlo.{name}"
    return all_ops()[full]


def add_op(name: str, /, *result_types: Attribute, **fields: Any) -> Op:
    return current().insert(op_named(name).build(*result_types, **fields))
