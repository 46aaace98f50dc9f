"""This module defines Shardy's annotations, and XLA's older ones.

Most only advise a partitioner, so they leave values as they are, and their shardings are not kept.
Those that give a device its part of a tensor become `ranks.split` and `ranks.join`.
"""

from functools import partial
from typing import Any, ClassVar, Self

from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.declaration import Body, Operand, Operands, Property
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import read_list
from refc.dialects.core.op import Op, Terminator, define_op, yielded
from refc.dialects.core.traits import RECURSIVE_EFFECTS
from refc.dialects.sharding.shardings import ManualAxesAttr, MeshAttr, Sharding, ShardingsAttr
from refc.dialects.stablehlo.attributes import kind_of
from refc.dialects.stablehlo.custom_call import CustomCall
from refc.dialects.stablehlo.meshes import MeshDefinition
from refc.dialects.stablehlo.tuples import VALUES, types_match

_OPENING = (Token.L_PAREN, Token.L_SQUARE, Token.L_BRACE, Token.LESS)
_CLOSING = (Token.R_PAREN, Token.R_SQUARE, Token.R_BRACE, Token.GREATER)


def _skip_until(parser: Parser, end: Token) -> None:
    """Skips tokens up to the next `end` that is outside all brackets."""
    depth = 0
    while (kind := parser._current_token.kind) != end or depth:
        depth += (kind in _OPENING) - (kind in _CLOSING)
        if kind == Token.EOF or depth < 0:
            parser.raise_error(f"expected '{end.value}' after the sharding")
        parser._consume_token()


class NamedMesh(MeshDefinition):
    name = "sdy.mesh"
    print = Operation.print
    mesh = Property(kind_of(MeshAttr))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes: dict[str, Attribute] = {"sym_name": parser.parse_symbol_name()}
        parser.parse_punctuation("=")
        attributes["mesh"] = MeshAttr(MeshAttr.parse_parameter(parser))
        return syntax.assemble(cls, [], [], attributes | parser.parse_optional_attr_dict())


class Constant(stablehlo.Constant):
    name = "sdy.constant"


class Annotation(Op):
    """An annotation says where its operands should be. If it has results, they are the operands."""

    def check(self) -> None:
        super().check()
        counts = len(self.results) in (0, len(self.operands))
        self.require(counts, "each operand has a result")

    def check_one_device(self) -> None:
        if self.results and not types_match(self.operand_types, self.result_types):
            raise self.error("changes a tensor's shape, which is not supported in this spelling")

    def evaluate(self, env: Interpreter) -> Any:
        self.check_one_device()
        return env.all(self.operands)[: len(self.results)]


class AnnotationCall(Annotation, CustomCall):
    targets = (
        *("Sharding", "LayoutConstraint"),
        *("annotate_device_placement", "MoveToDevice", "MoveToHost"),
        *("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier", "xla.sdy.ShardingGroup"),
        *("xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"),
    )


class ManualCall(Annotation, CustomCall):
    """Marks the start or the end of a `shard_map` body, as JAX spelled that before Shardy."""

    targets = ("SPMDFullToShardShape", "SPMDShardToFullShape")

    def check(self) -> None:
        super().check()
        self.require(len(self.inputs) == len(self.results) == 1, "it takes and gives one value")


class _ShardyAnnotation(Annotation):
    result_count = None
    result_accepts = VALUES
    gives_result: ClassVar[bool] = True
    print = Operation.print
    operand = Operand(VALUES)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        _skip_until(parser, Token.PERCENT_IDENT)
        operand = parser.parse_unresolved_operand()
        _skip_until(parser, Token.COLON)
        type = syntax.parse_colon_type(parser)
        value = parser.resolve_operand(operand, type)
        return syntax.assemble(cls, [value], [type] if cls.gives_result else [], {})


class ShardingGroup(_ShardyAnnotation):
    name = "sdy.sharding_group"
    gives_result = False


# Even the collectives among these describe the whole tensor, and only change who holds its parts.
for _name in (
    *("sharding_constraint", "reshard", "propagation_barrier"),
    *("data_flow_edge", "func_data_flow_edge"),
    *("all_gather", "all_reduce", "all_slice", "all_to_all", "collective_permute"),
    *("reduce_scatter", "replicated_to_unreduced", "sharded_to_unreduced"),
):
    define_op(f"sdy.{_name}", _ShardyAnnotation)


class Return(Terminator):
    name = "sdy.return"


class Computation(Op):
    """Runs its body on its operands."""

    traits = RECURSIVE_EFFECTS
    result_count = None
    result_accepts = VALUES
    terminator = Return
    print = Operation.print
    inputs = Operands(VALUES)
    body = Body()

    def check(self) -> None:
        counts = len(self.body.args), len(yielded(self.body))
        fits = counts == (len(self.inputs), len(self.results))
        self.require(fits, "the body takes the operands and gives the results")

    def check_one_device(self) -> None:
        inside = (*self.body.arg_types, *(value.type for value in yielded(self.body)))
        if inside != (*self.operand_types, *self.result_types):
            raise self.error("has a body whose types are not those of its own values")

    def evaluate(self, env: Interpreter) -> Any:
        self.check_one_device()
        return env.run(self.body, env.all(self.inputs))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        _skip_until(parser, Token.L_PAREN)
        operands = syntax.parse_operands_in_parens(parser)
        attributes = cls.parse_shardings(parser)
        arguments = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, partial(syntax.parse_argument, parser)
        )
        region = parser.parse_region(arguments)
        attributes |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position, type = parser.pos, parser.parse_function_type()
        values = parser.resolve_operands(operands, type.inputs.data, position)
        return syntax.assemble(cls, values, type.outputs.data, attributes, [region])

    @classmethod
    def parse_shardings(cls, parser: Parser) -> dict[str, Attribute]:
        _skip_until(parser, Token.L_PAREN)
        return {}


class ManualComputation(Computation):
    """Runs its body on each device's block of each tensor. JAX's `shard_map` becomes this op."""

    name = "sdy.manual_computation"
    in_shardings = Property(kind_of(ShardingsAttr))
    out_shardings = Property(kind_of(ShardingsAttr))
    manual_axes = Property(kind_of(ManualAxesAttr))

    def check(self) -> None:
        super().check()
        counts = len(self.in_shardings), len(self.out_shardings)
        fits = counts == (len(self.inputs), len(self.results))
        self.require(fits, "each operand and result has a sharding")

    @classmethod
    def parse_shardings(cls, parser: Parser) -> dict[str, Attribute]:
        attributes: dict[str, Attribute] = {}
        for key in ("in_shardings", "out_shardings", "manual_axes"):
            parser.parse_keyword(key)
            parser.parse_punctuation("=")
            if key == "manual_axes":
                attributes[key] = ManualAxesAttr(ManualAxesAttr.parse_parameter(parser))
            else:
                attributes[key] = ShardingsAttr(read_list(parser, Sharding.read))
        return attributes


class NamedComputation(Computation):
    name = "sdy.named_computation"
