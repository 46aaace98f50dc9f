"""This module holds what every target's schedules know about the dispatch that they compile.

A `Dispatch` declares the kernel's arguments, hands out scratch memory, and turns the executable's
nests into `Body`s, in which tensors have become pointers and indices have become addresses.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

from refc.codegen.builder import KernelBuilder, KernelModule
from refc.codegen.choices import Choices
from refc.codegen.schedules.body import Body, Element, Store, coalesced
from refc.codegen.schedules.sizes import round_up
from refc.dialects import flow, kernel, linalg
from refc.dialects.core.op import Op, Value, ops_of, yielded
from refc.dialects.core.types import ELEMENTS, I32, INDEX, ElementType, element_of, type_of
from refc.dialects.scalar.expression import (
    ZERO,
    Apply,
    Index,
    Read,
    Scalar,
    all_of,
    as_scalar,
    captured,
    rewrite,
)
from refc.dialects.scalar.indices import ravel
from refc.dialects.scalar.ranges import bounds, within
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.analysis.grouping import Output, as_epilogue, stages_of

CACHE_LINE = 64  # A cache line has this many bytes.


class Dispatch:
    """An executable, and the kernel that is being written for it through the builder `b`.

    The kernel takes its task's number, scratch memory, the target's own `counters`, the
    executable's scalars, and then a pointer for each operand and each result.
    """

    def __init__(
        self,
        executable: flow.Executable,
        module: KernelModule,
        choices: Choices,
        counters: Sequence[str] = (),
    ) -> None:
        self.executable, self.choices = executable, choices
        self.ops = ops_of(executable.body)
        self.stages = stages_of(self.ops)
        assert executable.kind is not None
        self.kind = executable.kind
        self.b = b = KernelBuilder(module, executable.location)
        self.task = captured(b.argument(INDEX, "task"))
        self._scratch = b.argument(kernel.PointerType(ELEMENTS["ui8"]), "scratch")
        self._scratch_bytes = ZERO
        self.counters = [captured(b.argument(INDEX, name)) for name in counters]

        arguments = executable.body.args
        self._scalars = [x for x in arguments if isinstance(x.type, ElementType)]
        for scalar in self._scalars:
            b.values[captured(scalar)] = b.argument(scalar.type, "size")
        # A tensor that is updated in place is passed once, as a result.
        results = yielded(executable.body)
        inserts = any(stage.nest.destinations for stage in self.stages)
        updated = len(results) if inserts or self.kind in flow.DispatchKind.IN_PLACE else 0
        sources = arguments[len(self._scalars) : len(arguments) - updated]
        self.buffers = [
            b.argument(kernel.PointerType(element_of(value)), name)
            for name, values in (("source", sources), ("result", results))
            for value in values
        ]
        self.pointers = dict[Value, Value](zip((*sources, *results), self.buffers, strict=True))
        for op in self.ops:
            if isinstance(op, flow.TieShape) and op.source in self.pointers:
                self.pointers[op.result] = self.pointers[op.source]
        # Scratch holds one row of an intermediate tensor, so addresses skip this many dimensions.
        self.row_dims: dict[Value, int] = {}

    @cached_property
    def body(self) -> Body:
        """The body of a dispatch that is one nest, with the later stages as its epilogue."""
        return coalesced(self.uncoalesced_body)

    @cached_property
    def uncoalesced_body(self) -> Body:
        """The same body, with each of the nest's loops kept apart."""
        outputs = as_epilogue(self.stages, may_insert=True)
        assert outputs is not None
        return self._in_memory(self.stages[0].nest, outputs, ())

    def element(self, tensor: Value, index: Sequence[Index]) -> Element:
        """Returns `tensor[index]` as a place in memory, guarded unless it is surely in bounds."""
        # Only IR that was written by hand can get here with such a tensor.
        if tensor not in self.pointers and isinstance(tensor.owner, Op):
            raise tensor.owner.error("gives a tensor that a nest in its executable cannot read")
        skipped = self.row_dims.get(tensor, 0)
        index, sizes = index[skipped:], sizes_of(tensor)[skipped:]
        address, guard = ravel(index, sizes), all_of(map(within, index, sizes))
        return Element(element_of(tensor), (address, guard), self.pointers[tensor])

    def addressed(self, roots: Sequence[Scalar]) -> list[Scalar]:
        """Returns the expressions with an `Element` in place of each read of a tensor."""

        def change(node: Scalar) -> Scalar:
            if isinstance(node, Read):
                return self.element(node.tensor, node.args)
            if isinstance(node, Apply) and node.type.is_float and node.args[0].type is INDEX:
                # Vectors of i32 convert to floats much faster than vectors of i64 do.
                low, high = bounds(node.args[0])
                if I32.limits[0] <= low and high <= I32.limits[1]:
                    return node.args[0].to(I32).to(node.type)
            return node

        return rewrite(roots, change)

    def flatten(
        self, nest: linalg.Nest, outputs: Sequence[Output], fixed: Collection[Index] = ()
    ) -> Body:
        """Returns a nest in terms of memory. The caller runs the `fixed` parallel loops itself."""
        return coalesced(self._in_memory(nest, outputs, fixed))

    def _in_memory(
        self, nest: linalg.Nest, outputs: Sequence[Output], fixed: Collection[Index]
    ) -> Body:
        stores = []
        for tensor, value, position in outputs:
            if tensor in self.pointers:
                place = self.element(tensor, self.addressed(position))
                if not nest.destinations:  # Only a scatter can write out of bounds.
                    place = place.moved_to(place.address)
                stores.append(Store(place, value))
        parallel = tuple(loop for loop in nest.parallel_loops if loop not in fixed)
        steps = nest.values if nest.initial else ()
        body = Body(parallel, tuple(nest.ordered_loops), nest.initial, steps, tuple(stores))
        body = body.with_roots(self.addressed(body.roots))
        if nest.destinations:
            places = (store.place for store in body.stores)
            body = body.substituted(dict(zip(nest.accumulators, places, strict=True)))
        return body

    def scratch(self, element: ElementType, count: Index | int, name: str) -> Value:
        """Allocates memory that belongs to one thread on a CPU, and to the dispatch on a GPU."""
        pointer = self.b.offset(self._scratch, self._scratch_bytes, element, name)
        self._scratch_bytes += round_up(as_scalar(count) * element.bytes, CACHE_LINE)
        return pointer

    def finish_with(
        self,
        name: str,
        tasks: Index,
        *more: Index,
        threads_in: Index | None = None,
        **fields: object,
    ) -> None:
        """Adds the kernel, and its plan: a function for `tasks`, the scratch size and `more`.

        The plan takes the scalars, and then the number of threads if `threads_in` stands for it.
        """
        plan = KernelBuilder(self.b.module, self.b.location)
        for scalar in self._scalars:
            plan.values[captured(scalar)] = plan.argument(scalar.type, "size")
        if threads_in is not None:
            plan.values[threads_in] = plan.argument(INDEX, "threads")
        needs = [tasks, self._scratch_bytes, *more]
        plan.finish(kernel.Func, f"{name}_plan", needs, sym_visibility="private")
        self.b.finish(kernel.Entry, name, (), plan=f"{name}_plan", **fields)


def dimensions_of_rows(result: Value, loops: int) -> int:
    """Returns how many leading dimensions so many loops index. One of size 1 has no loop."""
    return [0, *(d + 1 for d, size in enumerate(type_of(result).shape) if size != 1)][loops]
