"""Programs to and from MLIR text, with all of refc's dialects loaded."""

from functools import cache
from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.printer import Printer

from refc.dialects.core.discovery import named_subclasses
from refc.dialects.core.op import Op
from refc.dialects.core.parser import parse_module
from refc.dialects.core.verifier import verify


def all_ops() -> list[type[Op]]:
    return named_subclasses(Op)


@cache
def _dialects() -> list[Dialect]:
    ops: list[type[Operation]] = [ModuleOp, *all_ops()]
    attributes = [
        cls
        for cls in named_subclasses(Attribute)
        if cls.__module__.startswith("refc.") and "." in cls.name
    ]
    names = [op.name for op in ops] + [cls.name for cls in attributes]
    return [
        Dialect(
            name,
            [op for op in ops if op.dialect_name() == name],
            [cls for cls in attributes if cls.name.startswith(f"{name}.")],
        )
        for name in {name.partition(".")[0] for name in names}
    ]


def new_context() -> Context:
    context = Context(allow_unregistered=True)  # for attributes, which are only hints
    for dialect in _dialects():
        context.load_dialect(dialect)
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
