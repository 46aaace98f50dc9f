"""Reads ops, and records where each stands in the source."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from difflib import get_close_matches

from xdsl.context import Context
from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    ModuleOp,
    StringAttr,
    UnregisteredOp,
)
from xdsl.ir import AttributeInvT, Operation, Region, SSAValue
from xdsl.parser import UnresolvedOperand
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token

from refc.dialects.core import syntax
from refc.dialects.core.builtin_parser import BuiltinParser
from refc.dialects.core.op import Op, describe_location, walk
from refc.errors import CompileError

MAX_NESTING = 64


def parse_module(context: Context, text: str, filename: str) -> ModuleOp:
    source, parser = _Source(text, filename), None
    try:
        parser = ProgramParser(context, source)
        return parser.parse_program()
    except ParseError as error:
        message, position = error.msg[:1].lower() + error.msg[1:], error.span.start
    except RecursionError:
        message, position = "the program is nested too deeply", parser.pos if parser else 0
    except (ValueError, VerifyException) as error:  # xDSL refuses some things only as it builds
        message, position = f"this is malformed: {error}", parser.pos if parser else 0
    raise CompileError(message, describe_location(source.locate(position)))


class _Source:
    def __init__(self, text: str, filename: str) -> None:
        self.text = text
        self.filename = StringAttr(filename)
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def locate(self, position: int) -> FileLineColLoc:
        line = bisect_right(self.line_starts, position)
        column = position - self.line_starts[line - 1] + 1
        return FileLineColLoc(self.filename, IntAttr(line), IntAttr(column))


class ProgramParser(BuiltinParser):
    """An op's location is the first file position in its `loc(...)`, or else where it stands."""

    def __init__(self, context: Context, source: _Source) -> None:
        super().__init__(context, source.text, source.filename.data)
        self._source = source
        self._nesting = 0
        self._first_uses: dict[str, int] = {}  # of values that are not defined yet
        # The positions and aliases in each `loc(...)`. Aliases may be defined after their use.
        self._last_location: list[FileLineColLoc | str] = []
        self._location_aliases: dict[str, list[FileLineColLoc | str]] = {}
        self._op_locations: list[tuple[Operation, list[FileLineColLoc | str]]] = []

    def parse_program(self) -> ModuleOp:
        ops = []
        while (kind := self._current_token.kind) != Token.EOF:
            if kind in (Token.HASH_IDENT, Token.EXCLAMATION_IDENT):
                self._parse_alias_def()
            elif kind == Token.FILE_METADATA_BEGIN:
                self._parse_file_metadata_dictionary()
            else:
                ops.append(self.expect(self.parse_optional_operation, "expected an op"))
        if not ops:
            self.raise_error("the program is empty")
        for name in self.forward_ssa_references:
            self.raise_error(f"%{name} is not defined", self._first_uses.get(name))
        module = ops[0] if len(ops) == 1 and isinstance(ops[0], ModuleOp) else ModuleOp(ops)
        for op, parts in self._op_locations:
            op.location = self._first_position(parts, set()) or op.location
        for op in walk(module):  # those that a short syntax only implies
            if op.location is UNKNOWN_LOC and (parent := op.parent_op()):
                op.location = parent.location
        return module

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if op.location is not UNKNOWN_LOC:
            self._op_locations.append((op, self._last_location))
        op.location = self._source.locate(start)
        if isinstance(op, Op):
            syntax.claim_properties(op)
        return op

    def parse_optional_region(
        self, arguments: Sequence[BuiltinParser.Argument] | None = None
    ) -> Region | None:
        if self._nesting == MAX_NESTING:
            self.raise_error(f"regions nest at most {MAX_NESTING} deep")
        self._nesting += 1
        region = super().parse_optional_region(arguments)
        self._nesting -= 1
        return region

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        name = operand.operand_name
        if name not in self.ssa_values and name not in self.forward_ssa_references:
            self._first_uses[name] = operand.span.start
        return super().resolve_operand(operand, type)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        op = self.ctx.get_op(name, dialect_stack=("builtin", "func"))
        if issubclass(op, UnregisteredOp):
            names = [op.name for op in self.ctx.loaded_ops if issubclass(op, Op)]
            hint = "".join(f"; did you mean {n}?" for n in get_close_matches(name, names, 1, 0.9))
            position = self._source.text.rfind(name, 0, self.pos)
            self.raise_error(f"unknown or unsupported op {name}{hint}", max(position, 0))
        return op

    # Locations

    def parse_optional_location(self) -> LocationAttr | None:
        if not self.parse_optional_keyword("loc"):
            return None
        self.parse_punctuation("(")
        self._last_location, depth = [], 1
        while depth:
            token = self._current_token
            if token.kind == Token.EOF:
                self.raise_error("expected ')' at the end of the location")
            if (filename := self.parse_optional_str_literal()) is None:
                self._consume_token()
                depth += (token.kind == Token.L_PAREN) - (token.kind == Token.R_PAREN)
                if token.kind == Token.HASH_IDENT:
                    self._last_location.append(token.text)
            elif self.parse_optional_punctuation(":"):
                line = self.parse_integer()
                column = self.parse_integer() if self.parse_optional_punctuation(":") else 0
                position = FileLineColLoc(StringAttr(filename), IntAttr(line), IntAttr(column))
                self._last_location.append(position)
        return self._source.locate(self.pos)

    def _parse_alias_def(self) -> None:
        name = self._current_token.text
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        if isinstance(self.attribute_aliases[name], FileLineColLoc):
            self._location_aliases[name] = self._last_location

    def _first_position(
        self, parts: list[FileLineColLoc | str], seen: set[str]
    ) -> FileLineColLoc | None:
        for part in parts:
            if not isinstance(part, str):
                return part
            if part not in seen:
                seen.add(part)
                if found := self._first_position(self._location_aliases.get(part, []), seen):
                    return found
        return None
