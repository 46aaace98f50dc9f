"""This module parses ops, and records where each stands in the source."""

import re
from bisect import bisect_right
from itertools import islice

from xdsl.dialects import builtin
from xdsl.ir import AttributeInvT, Operation, SSAValue
from xdsl.parser import UnresolvedOperand
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token

from refc.dialects.core import syntax
from refc.dialects.core.op import Op, walk
from refc.lowering.read.context import ReadContext
from refc.lowering.read.parser.builtin import BuiltinParser


class Source:
    def __init__(self, text: str, filename: str) -> None:
        self.text = text
        self.filename = builtin.StringAttr(filename)
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def locate(self, position: int) -> builtin.FileLineColLoc:
        line = bisect_right(self.line_starts, position)
        column = position - self.line_starts[line - 1] + 1
        return builtin.FileLineColLoc(self.filename, builtin.IntAttr(line), builtin.IntAttr(column))


class ProgramParser(BuiltinParser):
    """An op's location is the first file position in its `loc(...)`, or else where it stands."""

    ctx: ReadContext

    def __init__(self, context: ReadContext, source: Source) -> None:
        super().__init__(context, source.text, source.filename.data)
        self._source = source
        # This holds where each value that is not defined yet was first used.
        self._first_uses: dict[str, int] = {}
        # These hold the positions and aliases in each `loc(...)`. An alias may be defined later.
        self._last_location: list[builtin.FileLineColLoc | str] = []
        self._location_aliases: dict[str, list[builtin.FileLineColLoc | str]] = {}
        self._op_locations: list[tuple[Operation, list[builtin.FileLineColLoc | str]]] = []

    def parse_program(self) -> builtin.ModuleOp:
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
        module = (
            ops[0]
            if len(ops) == 1 and isinstance(ops[0], builtin.ModuleOp)
            else builtin.ModuleOp(ops)
        )
        if module is not ops[0]:
            module.location = self._source.locate(0)
        for op, parts in self._op_locations:
            op.location = self._first_position(parts, set()) or op.location
        # An op that a short syntax only implies takes its parent's location.
        for op in walk(module):
            if op.location is builtin.UNKNOWN_LOC and (parent := op.parent_op()):
                op.location = parent.location
            for argument in (argument for block in op.blocks for argument in block.args):
                argument.location = builtin.UNKNOWN_LOC  # Only ops keep a location.
        return module

    def parse_operation(self) -> Operation:
        start = self.pos
        bound = self._parse_op_result_list()
        position = self.pos
        if (name := self.parse_optional_identifier()) is not None:
            op = self.parse_pretty_op(self._read(position, self.ctx.op_named, name))
            op.location = self.parse_optional_location() or builtin.UNKNOWN_LOC
        else:
            name = self.expect(self.parse_optional_str_literal, "expected the name of an op")
            op = self._parse_generic_operation(self._read(position, self.ctx.op_named, name))
        if isinstance(op, Op):
            syntax.claim_properties(op)
        if op.location is not builtin.UNKNOWN_LOC:
            self._op_locations.append((op, self._last_location))
        op.location = self._source.locate(start)
        if bound and (count := sum(size for _, size in bound)) != len(op.results):
            self.raise_error(f"{name} has {len(op.results)} results, not {count}", start)
        results = iter(op.results)
        for span, size in bound:
            self._register_ssa_definition(span.text[1:], list(islice(results, size)), span)
        return op

    def parse_pretty_op(self, cls: type[Operation]) -> Operation:
        return cls.parse(self)

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        name = operand.operand_name
        if name not in self.ssa_values and name not in self.forward_ssa_references:
            self._first_uses[name] = operand.span.start
        return super().resolve_operand(operand, type)

    # Locations

    def parse_optional_location(self) -> builtin.LocationAttr | None:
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
                position = builtin.FileLineColLoc(
                    builtin.StringAttr(filename), builtin.IntAttr(line), builtin.IntAttr(column)
                )
                self._last_location.append(position)
        return self._source.locate(self.pos)

    def _parse_alias_def(self) -> None:
        name = self._current_token.text
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        if isinstance(self.attribute_aliases[name], builtin.FileLineColLoc):
            self._location_aliases[name] = self._last_location

    def _first_position(
        self, parts: list[builtin.FileLineColLoc | str], seen: set[str]
    ) -> builtin.FileLineColLoc | None:
        for part in parts:
            if not isinstance(part, str):
                return part
            if part not in seen:
                seen.add(part)
                if found := self._first_position(self._location_aliases.get(part, []), seen):
                    return found
        return None
