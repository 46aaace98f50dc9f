"""This package defines `iree_linalg_ext`, the ops with which IREE goes beyond linalg.

Its sort is `linalg.Sort`, which refc's own passes use too. `tm_tensor.py` derives torch-mlir's ops
from these.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.op import Body, Op, Value
from refc.dialects.core.types import element_of
from refc.dialects.linalg.evaluation import run_nest
from refc.dialects.linalg.ext import ExtYield
from refc.dialects.linalg.generic import print_ins_and_outs
from refc.dialects.linalg.loops import DestinationStyle
from refc.dialects.linalg.nest import Nest
from refc.dialects.scalar.expression import Scalar
from refc.dialects.scalar.primitives import converted
from refc.dialects.upstream.tensor import Sized, dynamic_sizes
from refc.dialects.upstream.tensor.bodies import STATIC, Iteration, Scope


class WithSettings(DestinationStyle, Sized):
    """This op is spelled `name key = value setting(value) ins(...) outs(...) {body} -> types`."""

    terminator: ClassVar[type[Op]] = ExtYield
    settings: ClassVar[Sequence[str]] = ()

    def dynamic_sizes(self, position: int) -> Sequence[Value]:
        return dynamic_sizes(self.outs[position])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = syntax.parse_properties(parser) | parser.parse_optional_attr_dict()
        attributes |= syntax.parse_keywords(cls, parser)
        while setting := parser.parse_optional_keyword_in(cls.settings):
            attributes[setting] = UnitAttr()
            if parser.parse_optional_punctuation("("):
                attributes[setting] = parser.parse_attribute()
                parser.parse_punctuation(")")
        op = cls.parse_operands(parser, attributes)
        op.parse_more_operands(parser)
        if cls.body_fields:
            op.add_region(parser.parse_region())
        op.parse_results(parser)
        return op

    def parse_more_operands(self, parser: Parser) -> None:
        """Parses what stands between the outs and the body."""

    def print(self, printer: Printer) -> None:
        keywords = [field.key for field in self.property_fields if field.keyword]
        syntax.print_attributes(self, printer, [*keywords, *self.settings])
        printer.print_string(f" {syntax.spell_keywords(self)}".rstrip())
        for setting in filter(self.properties.__contains__, self.settings):
            is_bare = isinstance(self.properties[setting], UnitAttr)
            value = str(getattr(self, setting)).lower()
            printer.print_string(f" {setting}" if is_bare else f" {setting}({value})")
        print_ins_and_outs(self, printer)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)
        printer.print_string(f" -> {syntax.spell_types(self.result_types)}")


class WithBody(WithSettings):
    body = Body()

    def apply_body(self, scope: Scope, *arguments: Scalar) -> Scalar:
        iteration = Iteration(self, scope, [])
        [value] = iteration.run(self.body, arguments)
        if iteration.checks:
            raise self.error("does not support checks or reads of tensors in its body")
        return value


class OneNest(DestinationStyle):
    """This op means one loop nest, which the interpreter runs and the lowering emits."""

    def equal_sizes(self, scope: Scope) -> Sequence[Sequence[Scalar]]:
        """Returns the groups of its operands' sizes that must be equal."""
        return ()

    def nest(self, scope: Scope) -> tuple[Iteration, Nest]:
        """Returns the checks of the indices, and the loops."""
        raise NotImplementedError

    def check_nest(self) -> None:
        for sizes in self.equal_sizes(STATIC):
            self.require(len({size.known for size in sizes} - {None}) <= 1, "its sizes agree")
        self.nest(STATIC)[0].open_checks()

    def skips_checks(self, env: Interpreter | None) -> bool:
        """Returns whether an index may be out of range. `env` is None for a compiled target."""
        return False

    def evaluate(self, env: Interpreter) -> Any:
        scope = Scope.of(env)
        for sizes in self.equal_sizes(scope):
            env.require_equal(self, *(size.known for size in sizes))
        iteration, nest = self.nest(scope)
        if not self.skips_checks(env):
            iteration.evaluate(env)
        arrays = run_nest(nest.simplified(), env)
        return [converted(x, element_of(out)) for x, out in zip(arrays, self.outs, strict=True)]


def paired_sizes(scope: Scope, *values: Value) -> list[tuple[Scalar, ...]]:
    """Returns the sizes that tensors have along each of the leading dimensions that all have."""
    return list(zip(*map(scope.shape, values), strict=False))
