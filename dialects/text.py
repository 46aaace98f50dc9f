"""Programs to and from MLIR text, with all of refc's dialects loaded."""

from collections.abc import Iterator
from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, Operation
from xdsl.printer import Printer

from refc.dialects import arith, flow, func, kernel, linalg, scf, stablehlo, stream, tensor
from refc.dialects.core.op import Op
from refc.dialects.core.parser import parse_module
from refc.dialects.core.verifier import verify
from refc.dialects.stablehlo.attributes import ATTRIBUTES
from refc.dialects.stream.memory import ResourceType, TimepointType

# Importing a dialect is what defines its ops.
_MODULES = (arith, flow, func, kernel, linalg, scf, stablehlo, stream, tensor)
_ATTRIBUTES = (*ATTRIBUTES, ResourceType, TimepointType, kernel.PointerType, kernel.VariableType)


def all_ops(base: type[Op] = Op) -> Iterator[type[Op]]:
    for cls in base.__subclasses__():
        if "name" in vars(cls):
            yield cls
        yield from all_ops(cls)


def new_context() -> Context:
    context = Context(allow_unregistered=True)  # for attributes, which are only hints
    ops: list[type[Operation]] = [ModuleOp, *dict.fromkeys(all_ops())]
    for name in {op.dialect_name() for op in ops}:
        own_ops = [op for op in ops if op.dialect_name() == name]
        own_attributes = [a for a in _ATTRIBUTES if a.name.startswith(f"{name}.")]
        context.load_dialect(Dialect(name, own_ops, own_attributes))
    return context


def parse(text: str, filename: str = "<string>") -> ModuleOp:
    """Parses and verifies."""
    module = parse_module(new_context(), text.removeprefix("\ufeff"), filename)
    verify(module)
    return module


def to_text(op: Operation, *, generic: bool = False, locations: bool = False) -> str:
    text = StringIO()
    Printer(text, print_generic_format=generic, print_debuginfo=locations).print_op(op)
    return text.getvalue() + "\n"
