"""This module prints an executable as IREE spells one, with its tensors as bindings.

In memory an executable takes and returns values. In text each operand is loaded whole, each result
is stored whole, and the indices that it takes are its workload:

    (%x) {                  (%in: readonly, %out: writeonly) {
                              %x = iree_tensor_ext.dispatch.tensor.load %in
      %y = tanh %x    ->      %y = tanh %x
      return %y               iree_tensor_ext.dispatch.tensor.store %y, %out
    }                       }
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Attribute, Block
from xdsl.printer import Printer

from refc.dialects.core import syntax
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import INDEX, TensorType, type_of
from refc.dialects.flow.views import TieShape
from refc.dialects.iree import tensor_ext
from refc.dialects.iree.assembly import Piece, dims, write
from refc.dialects.iree.tensor_ext import READONLY, READWRITE, WRITEONLY, Access, BindingType
from refc.dialects.upstream.func import Function
from refc.dialects.upstream.tensor import known_sizes


def print_with_bindings(printer: Printer, executable: Function, updates: bool) -> bool:
    """Prints nothing, and returns False, if the executable has a tensor that no load can give.

    If it `updates`, its results are stored to its last arguments.
    """
    arguments, results = executable.body.args, yielded(executable.body)
    dynamic = [x for x in arguments if isinstance(x.type, TensorType) and not x.type.is_static]
    if not all(isinstance(use.operation, TieShape) for x in dynamic for use in x.uses):
        return False
    if not all(isinstance(x.type, TensorType) for x in results):
        return False
    printer.enter_scope()
    _Writer(printer, executable, len(arguments) - len(results) * updates).executable()
    printer.exit_scope()
    return True


def _fresh(*types: Attribute) -> Sequence[Value]:
    """Returns values that exist only in the text."""
    return Block(arg_types=types).args


class _Writer:
    def __init__(self, printer: Printer, op: Function, read_count: int) -> None:
        self.printer, self.op, self.name = printer, op, SymbolRefAttr(op.sym_name)
        self.workload = [x for x in op.body.args if x.type is INDEX]
        # Each argument maps to the value that stands for it in the printed signature.
        self.outer: dict[Value, Value] = {x: x for x in op.body.args}
        self.outer.update((x, _fresh(INDEX)[0]) for x in self.workload)
        for n, x in enumerate(op.body.args):
            if isinstance(x.type, TensorType):
                access = READONLY if n < read_count else READWRITE
                [self.outer[x]] = _fresh(BindingType(Access(access, x.type)))
        self.updated = list(self.outer.values())[read_count:]
        written = () if self.updated else yielded(op.body)
        self.written = _fresh(*(BindingType(Access(WRITEONLY, type_of(x))) for x in written))

    def line(self, *pieces: Piece, source: Op | None = None) -> None:
        write(self.printer, "\n", *pieces)
        if self.printer.print_debuginfo:
            write(self.printer, " ", (source or self.op).location)

    @contextmanager
    def braces(self) -> Iterator[None]:
        write(self.printer, " {")
        with self.printer.indented():
            yield
        write(self.printer, "\n}")

    def signature(self, arguments: Sequence[Value]) -> None:
        with self.printer.in_parens():
            self.printer.print_list(arguments, lambda x: write(self.printer, x, ": ", x.type))

    def executable(self) -> None:
        printer = self.printer
        write(printer, f" {self.op.sym_visibility} {self.name}")
        shown = "sym_name", "sym_visibility", "function_type"
        syntax.print_attributes(self.op, printer, shown, keyword=True)
        with self.braces():
            self.export()
            write(printer, "\nbuiltin.module")
            with self.braces():
                write(printer, f"\nfunc.func {self.name}")
                self.signature([*self.outer.values(), *self.written])
                with self.braces():
                    self.body()

    def export(self) -> None:
        workload, counts = _fresh(*[INDEX] * len(self.workload)), _fresh(INDEX, INDEX, INDEX)
        self.printer.enter_scope()
        write(self.printer, f"\nflow.executable.export public {self.name} workgroups")
        self.signature(workload)
        write(self.printer, " -> (index, index, index)")
        with self.braces():
            self.line(counts, f" = {tensor_ext.CountFromSlice.name}(", workload, ")")
            self.line("flow.return ", counts, " : index, index, index")
        self.printer.exit_scope()

    def body(self) -> None:
        for n, x in enumerate(self.workload):
            self.line(x, f" = {tensor_ext.WorkloadOrdinal.name} ", self.outer[x], f", {n} : index")
        for x in self.op.body.args:
            if isinstance(x.type, TensorType) and x.type.is_static and x.uses:
                self.load(x, self.outer[x], (), self.op)
        *ops, end = ops_of(self.op.body)
        for op in ops:
            if isinstance(op, TieShape) and op.sizes and op.source in self.outer:
                self.load(op.result, self.outer[op.source], op.sizes, op)
            else:
                write(self.printer, "\n")
                self.printer.print_op(op)
        for value, binding in zip(end.operands, self.updated or self.written, strict=True):
            sizes = known_sizes(value) or self.measure(value)
            start = f"{tensor_ext.Store.name} ", [value, binding], *_whole(value, sizes)
            self.line(*start, value.type, " -> ", binding.type, *dims(sizes), source=end)
        self.line("func.return", source=end)

    def load(self, value: Value, binding: Value, sizes: Sequence[Value], source: Op) -> None:
        start = value, f" = {tensor_ext.Load.name} ", binding, *_whole(value, sizes)
        self.line(*start, binding.type, *dims(sizes), " -> ", value.type, source=source)

    def measure(self, value: Value) -> list[Value]:
        """Prints the ops that read the dynamic sizes of a tensor, and returns those."""
        sizes = []
        for d in (d for d, size in enumerate(type_of(value).shape) if size is None):
            position, size = _fresh(INDEX, INDEX)
            self.line(position, f" = arith.constant {d} : index")
            self.line(size, " = tensor.dim ", [value, position], " : ", value.type)
            sizes.append(size)
        return sizes


def _whole(value: Value, dynamic: Sequence[Value]) -> list[Piece]:
    """Returns the lists of the slice that is all of `value`."""
    shape, rest = type_of(value).shape, iter(dynamic)
    sizes = [next(rest) if size is None else size for size in shape]
    zeros, ones = [0] * len(shape), [1] * len(shape)
    return [", offsets = [", zeros, "], sizes = [", sizes, "], strides = [", ones, "] : "]
