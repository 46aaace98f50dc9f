"""Programs from MLIR text or bytecode, and back to text, with all of refc's dialects loaded."""

import codecs
from collections.abc import Sequence
from functools import cache
from io import StringIO

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.printer import Printer

from refc.dialects.core.blobs import left_out
from refc.dialects.core.discovery import named_subclasses
from refc.dialects.core.op import Op
from refc.dialects.core.verifier import verify
from refc.errors import CompileError
from refc.lowering.read.bytecode.ops import read_module
from refc.lowering.read.bytecode.tables import MAGIC
from refc.lowering.read.collect_devices import collect_devices
from refc.lowering.read.convert_scf import convert_scf
from refc.lowering.read.disambiguate_ops import disambiguate_ops
from refc.lowering.read.expand_arith import expand_arith
from refc.lowering.read.exported import unwrap_exported
from refc.lowering.read.infer_ranks import infer_ranks
from refc.lowering.read.legalize_ops import legalize_ops
from refc.lowering.read.limits import check_nesting
from refc.lowering.read.merge_modules import merge_modules
from refc.lowering.read.names import Names
from refc.lowering.read.normalize_functions import normalize_functions
from refc.lowering.read.parser.blobs import set_aside
from refc.lowering.read.parser.legacy import parse_module
from refc.lowering.read.structure_branches import structure_branches
from refc.lowering.read.upgrade_attributes import upgrade_attributes
from refc.lowering.read.upgrade_mhlo import FROM_MHLO, upgrade_mhlo
from refc.lowering.read.upgrade_tosa import upgrade_tosa


@cache
def _dialects() -> list[Dialect]:
    ops: list[type[Operation]] = [ModuleOp, *named_subclasses(Op)]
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


def new_context() -> Names:
    context = Names()
    for dialect in _dialects():
        context.load_dialect(dialect)
    return context


def parse(text: str | bytes, filename: str = "<string>", blobs: Sequence[bytes] = ()) -> ModuleOp:
    """Parses and verifies a string, or UTF-8. `blobs` are those of `to_text_and_blobs`."""
    names = new_context()
    with set_aside(text, filename, blobs) as rest:
        return _finished(parse_module(names, rest, filename), names)


def read(program: str | bytes, filename: str = "<string>") -> ModuleOp:
    """As `parse`, for text or bytecode."""
    filename = filename.encode(errors="replace").decode()  # it goes into printed locations
    if isinstance(program, str):
        return parse(program, filename)
    if bytecode := program if program.startswith(MAGIC) else unwrap_exported(program):
        names = new_context()
        return _finished(read_module(names, bytecode, filename), names)
    is_utf16 = program.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return parse(program.decode("utf-16") if is_utf16 else program, filename)
    except UnicodeDecodeError as error:
        raise CompileError(f"this is neither MLIR text nor bytecode: {error}", filename) from None


def _finished(module: ModuleOp, names: Names) -> ModuleOp:
    if names.has_mhlo:
        module.attributes[FROM_MHLO] = UnitAttr()
    collect_devices(module)
    merge_modules(module)
    upgrade_tosa(module)
    upgrade_attributes(module)
    normalize_functions(module)
    upgrade_mhlo(module)
    expand_arith(module)
    infer_ranks(module)
    if "refc.last_pass" not in module.attributes:
        disambiguate_ops(module)
    structure_branches(module)
    convert_scf(module)
    legalize_ops(module)
    verify(module)
    check_nesting(module)
    return module


def to_text(op: Operation, *, generic: bool = False, locations: bool = False) -> str:
    text = StringIO()
    Printer(text, print_generic_format=generic, print_debuginfo=locations).print_op(op)
    return text.getvalue() + "\n"


def to_text_and_blobs(module: ModuleOp) -> tuple[str, list[bytes]]:
    """For an artifact: with locations, and with the elements of large constants kept apart."""
    with left_out() as blobs:
        return to_text(module, locations=True), blobs
