"""Prints the page's panes, and records which origin and kernel each line belongs to.

The contents of weights are left out.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from io import StringIO

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from refc.dialects import flow, kernel, linalg, stream
from refc.dialects.core.blobs import left_out
from refc.dialects.core.op import Op, ops_of, walk
from refc.explore.origins import Origins, SourceLine, source_line_of
from refc.frontends.onnx import is_onnx

_LONGEST_LINE, _KEPT_AT_EACH_END = 2000, 300  # A longer line is shown by its two ends, in bytes.
_LONG_HEX = re.compile(r"[0-9A-Fa-f]{48,}(…[0-9A-Fa-f]*)?|(?<=\"0x)@[0-9]+")
# When several lines come from one source op, the page scrolls to an op of these kinds.
_PRINCIPAL = {
    "linalg": (linalg.Structured,),
    "flow": (linalg.Structured, flow.Dispatch),
    "stream": (stream.Work,),
    "kernel": (kernel.Entry,),
}


@dataclass
class Pane:
    name: str
    note: str
    lines: list[str]
    origins: list[int | None] = field(default_factory=list)  # This is the origin of each line.
    kernels: list[int | None] = field(default_factory=list)  # This is the kernel of each line.
    principal: list[int] = field(default_factory=list)  # These are line numbers; see `_PRINCIPAL`.


def _lines_of(contents: bytes) -> Iterator[str]:
    """Yields the lines.

    One may be most of a gigabyte, so only the ends of a long one are copied.
    """
    start = 0
    while start < len(contents):
        end = contents.find(b"\n", start)
        end = len(contents) if end < 0 else end
        parts = [slice(start, end)]
        if end - start > _LONGEST_LINE:
            parts = [slice(start, start + _KEPT_AT_EACH_END), slice(end - _KEPT_AT_EACH_END, end)]
        line = "…".join(contents[part].decode("utf-8-sig", "replace") for part in parts)
        yield _LONG_HEX.sub("…", line.removesuffix("\r"))
        start = end + 1


class _Printer(Printer):
    """Records the range of lines of each op, after the ranges of the ops nested in it."""

    spans: list[tuple[Operation, range]]

    def print_op(self, op: Operation) -> None:
        first = self._current_line
        super().print_op(op)
        self.spans.append((op, range(first, self._current_line + 1)))


def ir_pane(
    name: str, note: str, module: ModuleOp, origins: Origins, kernels: Mapping[Op, int]
) -> Pane:
    """Prints the module. `kernels` numbers each function that is a kernel or will become one."""
    printer = _Printer(text := StringIO())
    printer.spans = []
    with left_out():
        printer.print_op(module)
    lines = list(_lines_of(text.getvalue().encode(errors="replace")))
    pane = Pane(name, note, lines, [None] * len(lines), [None] * len(lines))
    for op, span in reversed(printer.spans):
        pane.origins[span.start : span.stop] = [origins.of(op)] * len(span)
        if isinstance(op, Op) and op in kernels:
            pane.kernels[span.start : span.stop] = [kernels[op]] * len(span)
        if isinstance(op, _PRINCIPAL.get(name, ())):
            pane.principal.append(span.start)
    return pane


def source_pane(contents: bytes, filename: str, module: ModuleOp, origins: Origins) -> Pane:
    """Shows the file itself if the ops' locations point into it, and otherwise the parsed IR."""
    ops = walk(module)
    if is_onnx(contents):
        starts = {place[1]: origins.of(op) for op in ops if (place := _node_of(op, filename))}
        from refc.frontends.onnx.model import list_nodes

        lines = list_nodes(contents, filename)
        return Pane("source", filename, lines, [starts.get(n + 1) for n in range(len(lines))])
    is_binary = b"\0" in contents[:4096]
    if is_binary or any(file != filename for op in ops for file, _ in origins.source_lines_of(op)):
        return ir_pane("source", "as refc read it", module, origins, {})
    lines = list(_lines_of(contents))
    starts = {place[1]: origins.of(op) for op in reversed(ops) if (place := source_line_of(op))}
    return Pane("source", filename, lines, list(_origins_of_lines(lines, starts.get)))


def _node_of(op: Op, filename: str) -> SourceLine | None:
    """Returns the place of an op's ONNX node. The model's inputs and weights have no node."""
    place = source_line_of(op)
    return place if place and place[0] != filename else None


def _origins_of_lines(
    lines: list[str], origin_starting_at: Callable[[int], int | None]
) -> Iterator[int | None]:
    """Yields the origin of each line.

    A line on which no op starts belongs to the op that it is indented under, or that it closes.
    """
    open_ops: list[tuple[int, int]] = []  # Each open op has an indent and an origin.
    for number, line in enumerate(lines, 1):
        code_text, origin = line.lstrip(), origin_starting_at(number)
        if not code_text or code_text.startswith("//"):
            yield None
            continue
        indent = len(line) - len(code_text)
        continues = origin is None and code_text.startswith(("}", ")", "^"))
        while open_ops and open_ops[-1][0] >= indent + continues:
            open_ops.pop()
        if origin is not None:
            open_ops.append((indent, origin))
        yield open_ops[-1][1] if open_ops else None


def executables_of(module: ModuleOp) -> dict[Op, int]:
    """Numbers the module's executables. Each one's kernel has the same number."""
    found = (op for op in ops_of(module.body.block) if isinstance(op, flow.Executable))
    return {op: number for number, op in enumerate(found)}


def code_pane(target: str, listings: Mapping[str, bytes]) -> Pane:
    pane = Pane("code", target, [])
    numbers: dict[str, int] = {}  # The variants of a kernel share its number.
    for filename, code in listings.items():
        number = numbers.setdefault(filename.partition(".")[0], len(numbers))
        binary = f"{len(code)} bytes that are not text; --dump-kernels writes them to a file"
        lines = [f"── {filename}", *([binary] if b"\0" in code else _lines_of(code)), ""]
        pane.lines += lines
        pane.kernels += [number] * len(lines)
    return pane
