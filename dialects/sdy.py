"""Shardy's annotations, and XLA's older ones. On one device they leave every value as it is.

So the shardings in the pretty syntax are read past, and not kept.
"""

from functools import partial
from typing import Any, ClassVar, Self

from xdsl.ir import Attribute, Data, Operation
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import MLIRTokenKind as Token

from refc.dialects import stablehlo
from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import STRING, read_int, read_ints, read_list
from refc.dialects.core.op import Body, Op, Operand, Operands, Property, Terminator, yielded
from refc.dialects.stablehlo.attributes import kind_of
from refc.dialects.stablehlo.custom_call import CustomCall
from refc.dialects.stablehlo.meshes import Mesh, MeshAxis, MeshDefinition
from refc.dialects.stablehlo.tuples import VALUES, types_match

_OPENING = (Token.L_PAREN, Token.L_SQUARE, Token.L_BRACE, Token.LESS)
_CLOSING = (Token.R_PAREN, Token.R_SQUARE, Token.R_BRACE, Token.GREATER)


def _skip_until(parser: Parser, end: Token) -> None:
    """Up to the next `end` that is outside all brackets."""
    depth = 0
    while (kind := parser._current_token.kind) != end or depth:
        depth += (kind in _OPENING) - (kind in _CLOSING)
        if kind == Token.EOF or depth < 0:
            parser.raise_error(f"expected '{end.value}' after the sharding")
        parser._consume_token()


class MeshAttr(Data[Mesh]):
    """`<["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>`."""

    name = "sdy.mesh"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Mesh:
        def axis(parser: AttrParser) -> MeshAxis:
            name = parser.parse_str_literal()
            parser.parse_punctuation("=")
            return MeshAxis(name, read_int(parser))

        with parser.in_angle_brackets():
            axes = read_list(parser, axis)
            if not parser.parse_optional_punctuation(","):
                return Mesh(axes)
            parser.parse_keyword("device_ids")
            parser.parse_punctuation("=")
            return Mesh(axes, read_ints(parser))

    def print_parameter(self, printer: Printer) -> None:
        axes = ", ".join(f"{STRING.text_of(axis.name)}={axis.size}" for axis in self.data.axes)
        ids = f", device_ids={list(self.data.device_ids)}" if self.data.device_ids else ""
        printer.print_string(f"<[{axes}]{ids}>")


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


class Placing(Op):
    """Says where its operands should be, and gives them back, if it has results."""

    def check(self) -> None:
        super().check()
        counts = len(self.results) in (0, len(self.operands))
        self.require(counts, "each operand has a result")

    def check_one_device(self) -> None:
        if self.results and not types_match(self.operand_types, self.result_types):
            raise self.error("splits a tensor among several devices, which is not supported")

    def evaluate(self, env: Interpreter) -> Any:
        self.check_one_device()
        return env.all(self.operands)[: len(self.results)]


class PlacingCall(Placing, CustomCall):
    targets = (
        *("Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape", "LayoutConstraint"),
        *("annotate_device_placement", "MoveToDevice", "MoveToHost"),
        *("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier", "xla.sdy.ShardingGroup"),
        *("xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"),
    )


class _Annotation(Placing):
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
        parser.parse_punctuation(":")
        type = parser.parse_type()
        value = parser.resolve_operand(operand, type)
        return syntax.assemble(cls, [value], [type] if cls.gives_result else [], {})


class ShardingGroup(_Annotation):
    name = "sdy.sharding_group"
    gives_result = False


# Even the collectives among these describe the whole tensor, and only change who holds its parts.
ANNOTATIONS = [
    type(word.title().replace("_", ""), (_Annotation,), {"name": f"sdy.{word}"})
    for word in (
        *("sharding_constraint", "reshard", "propagation_barrier"),
        *("data_flow_edge", "func_data_flow_edge"),
        *("all_gather", "all_reduce", "all_slice", "all_to_all", "collective_permute"),
        *("reduce_scatter", "replicated_to_unreduced", "sharded_to_unreduced"),
    )
]


class Return(Terminator):
    name = "sdy.return"


class Computation(Op):
    """Runs its body on its operands."""

    is_pure = False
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
            raise self.error("splits a tensor among several devices, which is not supported")

    def evaluate(self, env: Interpreter) -> Any:
        self.check_one_device()
        return env.run(self.body, env.all(self.inputs))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        _skip_until(parser, Token.L_PAREN)
        operands = syntax.parse_operands_in_parens(parser)
        _skip_until(parser, Token.L_PAREN)
        arguments = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, partial(_argument, parser)
        )
        region, attributes = parser.parse_region(arguments), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position, type = parser.pos, parser.parse_function_type()
        values = parser.resolve_operands(operands, type.inputs.data, position)
        return syntax.assemble(cls, values, type.outputs.data, attributes, [region])


def _argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    parser.parse_optional_location()
    return argument


class ManualComputation(Computation):
    """What `shard_map` becomes: the body sees one device's part of each tensor."""

    name = "sdy.manual_computation"


class NamedComputation(Computation):
    name = "sdy.named_computation"
