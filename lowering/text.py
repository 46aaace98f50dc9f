"""This module makes IR from MLIR text or bytecode, and text from IR."""

import codecs
from collections.abc import Sequence
from io import StringIO

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation
from xdsl.printer import Printer

from refc.dialects.core.blobs import left_out
from refc.errors import CompileError
from refc.lowering.pipeline import READ_PHASE, run_passes
from refc.lowering.read.bytecode.ops import read_module
from refc.lowering.read.bytecode.tables import MAGIC
from refc.lowering.read.context import new_context
from refc.lowering.read.flatbuffer import unwrap_exported
from refc.lowering.read.parser.blobs import set_aside
from refc.lowering.read.parser.legacy import parse_module
from refc.lowering.read.upgrade_mhlo import FROM_MHLO


def parse(
    program: str | bytes, filename: str = "<string>", blobs: Sequence[bytes] = ()
) -> ModuleOp:
    """Returns the verified module of some text or bytecode, after the pipeline's read phase.

    `blobs` are those that `to_text_and_blobs` gave with the text.
    """
    module = parse_as_written(program, filename, blobs)
    list(run_passes(module, READ_PHASE))
    return module


def parse_as_written(program: str | bytes, filename: str, blobs: Sequence[bytes] = ()) -> ModuleOp:
    """Returns the module before the read phase. It is unverified, and may hold any spelling."""
    filename = filename.encode(errors="replace").decode()  # The name goes into printed locations.
    context = new_context()
    if bytecode := _bytecode_in(program):
        module = read_module(context, bytecode, filename)
    else:
        try:
            with set_aside(_without_utf16(program), filename, blobs) as text:
                module = parse_module(context, text, filename)
        except UnicodeDecodeError as error:
            cause = f"this is neither MLIR text nor bytecode: {error}"
            raise CompileError(cause, filename) from None
    if context.has_mhlo:
        module.attributes[FROM_MHLO] = UnitAttr()
    return module


def _bytecode_in(program: str | bytes) -> bytes | None:
    if isinstance(program, str):
        return None
    return program if program.startswith(MAGIC) else unwrap_exported(program)


def _without_utf16(text: str | bytes) -> str | bytes:
    """Decodes UTF-16. UTF-8 stays as bytes, since a large model would double in memory."""
    marks = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
    return text.decode("utf-16") if isinstance(text, bytes) and text.startswith(marks) else text


def to_text(op: Operation, *, generic: bool = False, locations: bool = False) -> str:
    text = StringIO()
    Printer(text, print_generic_format=generic, print_debuginfo=locations).print_op(op)
    return text.getvalue() + "\n"


def to_text_for_peers(op: Operation) -> str:
    """Returns the generic syntax, with each op's properties among its attributes.

    MLIR drops a property that its own op lacks, but sorts a dictionary of attributes by itself.
    """
    text = StringIO()
    Printer(text, print_generic_format=True, print_properties_as_attributes=True).print_op(op)
    return text.getvalue() + "\n"


def to_text_and_blobs(module: ModuleOp) -> tuple[str, list[bytes]]:
    """Returns text for an artifact: it has locations, and large constants' bytes are kept apart."""
    with left_out() as blobs:
        return to_text(module, locations=True), blobs
