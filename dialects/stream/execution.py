"""Stream ops whose regions hold work, and say in which order it may run."""

from typing import Any, ClassVar, Self

from xdsl.ir import BlockArgument, OpResult
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG
from refc.dialects.core.op import Body, Operands, Property, Terminator, Value, ops_of, yielded
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.iree import hal
from refc.dialects.iree.assembly import write
from refc.dialects.iree.signatures import parse_results
from refc.dialects.stream.resources import Export, Import, Load
from refc.dialects.stream.syntax import (
    StreamOp,
    joined,
    parse_affinity,
    parse_arrow,
    parse_done,
    parse_listed,
    parse_sized,
    sized,
    when,
)
from refc.dialects.stream.timeline import at, now, submission
from refc.dialects.stream.timepoints import Await
from refc.dialects.stream.types import TIMEPOINT, ResourceType, TimepointType
from refc.dialects.upstream.scf import parse_block


class Yield(StreamOp, Terminator):
    name = "stream.yield"
    form = "attr-dict (? $values : sized($values) ?)"


class WorkRegion(StreamOp):
    """Holds work. Its region may take the resources that it uses, or refer to them directly."""

    traits = UNKNOWN_EFFECTS
    result_count = None
    result_accepts = ResourceType | TimepointType
    terminator = Yield
    has_with: ClassVar[bool] = True  # Its syntax lists the resources that its region takes.
    is_submitted: ClassVar[bool] = False  # It awaits timepoints, and gives one.
    awaits = Operands(TimepointType)
    resources = Operands(ResourceType)
    once = Property(FLAG, default=False)
    body = Body()

    def size_source(self, resource: Value) -> Value | None:
        assert isinstance(resource, BlockArgument | OpResult)
        is_argument = isinstance(resource, BlockArgument)
        return (self.resources if is_argument else yielded(self.body))[resource.index]

    def check(self) -> None:
        for op in ops_of(self.body):
            is_for_host = isinstance(op, Await | Load | Import | Export | Execute)
            self.require(not is_for_host, "it holds only work")
        types = tuple(value.type for value in self.resources)
        self.require(self.body.arg_types == types, "its region takes its resources")
        types = (*(value.type for value in yielded(self.body)), *[TIMEPOINT] * self.is_submitted)
        self.require(self.result_types == types, "it gives what it yields, then any timepoint")

    def evaluate(self, env: Interpreter) -> Any:
        return env.run(self.body, env.all(self.resources))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        once: dict[str, Any] = {"once": True} if parser.parse_optional_keyword("once") else {}
        attributes, awaits = parse_affinity(parser), list[Value]()
        if cls.is_submitted and parser.parse_optional_keyword("await"):
            awaits = parse_listed(parser, "(", ")")
            parse_arrow(parser)
        taken = _parse_with(parser) if cls.has_with else []
        results = parse_results(parser) if parser.parse_optional_punctuation("->") else []
        body = parse_block(parser, [argument for _, argument in taken])
        if not isinstance(body.last_op, Yield):
            body.add_op(Yield.build())
        types = [x.type for x in results] + ([parse_done(parser)] if cls.is_submitted else [])
        op = cls.build(*types, awaits=awaits, resources=[x for x, _ in taken], body=body, **once)
        op.attributes |= attributes | syntax.parse_keyword_attributes(parser)
        return op

    def print(self, printer: Printer) -> None:
        write(printer, " once" * self.once, *(f" {x}" for x in self.spell_on("")))
        write(printer, *when(self.awaits, " await(", self.awaits, ") =>"))
        if self.has_with:
            pairs = zip(self.resources, self.body.args, strict=True)
            write(
                printer, " with(", *joined([[x, " as ", y, ": ", *sized(x)] for x, y in pairs]), ")"
            )
        if made := joined([sized(x) for x in self.results if x.type != TIMEPOINT]):
            write(printer, " -> (", *made, ")")
        printer.print_string(" ")
        printer.print_region(self.regions[0], False, False, print_block_terminators=bool(made))
        write(printer, f" => {TIMEPOINT}" * self.is_submitted)
        syntax.print_attributes(self, printer, [hal.PIN, "once"], keyword=True)


def _parse_with(parser: Parser) -> list[tuple[Value, Parser.Argument]]:
    """Parses `with(%resource as %argument: T{%size}, ...)`."""

    def binding() -> tuple[Value, Parser.Argument]:
        operand = parser.parse_unresolved_operand()
        parser.parse_keyword("as")
        argument = parser.parse_argument(expect_type=False)
        parser.parse_punctuation(":")
        type = parse_sized(parser)
        return parser.resolve_operand(operand, type), argument.resolve(type)

    parser.parse_keyword("with")
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, binding)


class Execute(WorkRegion):
    """Submits work to its device, to run in order after `awaits`. Its last result says when."""

    is_submitted = True

    def evaluate(self, env: Interpreter) -> Any:
        with at(submission(env.all(self.awaits), hal.device_of(self))) as done:
            return [*super().evaluate(env), done]


class AsyncExecute(Execute):
    name = "stream.async.execute"


class CmdExecute(Execute):
    name = "stream.cmd.execute"


class AsyncConcurrent(WorkRegion):
    """Holds work on values that may run at the same time. Values cannot race."""

    name = "stream.async.concurrent"


class Serial(WorkRegion):
    """Holds commands that run in order, as one member of a concurrent region."""

    name = "stream.cmd.serial"
    has_with = False


class Concurrent(WorkRegion):
    """Holds commands that may run at the same time, so none may write what another uses."""

    name = "stream.cmd.concurrent"
    has_with = False

    def check(self) -> None:
        super().check()
        self.require(not self.operands and not self.results, "it takes and gives nothing")

    def evaluate(self, env: Interpreter) -> Any:
        for op in ops_of(self.body)[:-1]:
            with at(now()._replace(lanes=(*now().lanes, (self, op)))):
                env.step(op)
