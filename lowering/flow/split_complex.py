"""This pass takes complex numbers out of kernels, so that no target needs to know them.

A complex tensor that a nest computes becomes two real tensors. One that comes from elsewhere is
read in place, as pairs, and parts are joined into pairs only for an op that needs the whole:

                               %pairs = flow.tensor.bitcast %z : tensor<4x2xf32>
    %r = multiply %z, %z  ->   %re, %im = map (a * a - b * b, a * b + b * a) of %pairs
    return %r                  %r = flow.tensor.bitcast (interleave %re, %im)
                               return %r
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace as with_fields
from itertools import islice

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, BlockArgument

from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, walk
from refc.dialects.core.types import ElementType, TensorType, element_of, tensor_type
from refc.dialects.linalg.nest import Nest, accumulators, loops_over
from refc.dialects.scalar.expression import (
    Captured,
    Index,
    Read,
    Scalar,
    complex_of,
    constant,
    read,
    rewrite,
    select,
)
from refc.dialects.upstream import scf
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.expressions import lift
from refc.dialects.upstream.func import functions
from refc.dialects.upstream.tensor import dynamic_sizes, sizes_of
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.flow.complex_products import as_real_contractions
from refc.lowering.linalg.builder.inlining import element_at
from refc.lowering.linalg.builder.movement import emit_bitcast
from refc.lowering.linalg.builder.nests import emit_body, emit_nest, emit_scan_like
from refc.lowering.rewriting import Inserter, erase, rebuild
from refc.lowering.traversal import host_ops

_PAIR = constant(2)


def split_complex(module: ModuleOp) -> None:
    """Replaces each complex value in a nest, a sort or control flow by its two parts."""
    for function in functions(module):
        if any(_is_complex(value.type) for op in walk(function) for value in op.operands):
            _Splitter().run(function.body)


def _is_complex(type: Attribute) -> bool:
    element = type.element if isinstance(type, TensorType) else type
    return isinstance(element, ElementType) and element.is_complex


def _known_sizes(value: Value) -> tuple[Index, ...]:
    """Returns the sizes, with any constant that the type leaves dynamic made static."""
    return tuple(
        expression_of(size.value) if isinstance(size, Captured) else size
        for size in sizes_of(value)
    )


def _split_types(types: Iterable[Attribute]) -> list[Attribute]:
    split: list[Attribute] = []
    for type in types:
        if isinstance(type, TensorType) and type.element.is_complex:
            split += [tensor_type(type.shape, type.element.part)] * 2
        else:
            split.append(type)
    return split


def _split_scalars(values: Iterable[Scalar]) -> list[Scalar]:
    return [part for x in values for part in ((x.real, x.imag) if x.type.is_complex else (x,))]


def _rejoined(parts: Iterable[Scalar], like: Iterable[Scalar]) -> list[Scalar]:
    """Undoes `_split_scalars(like)`."""
    rest = iter(parts)
    return [complex_of(next(rest), next(rest)) if x.type.is_complex else next(rest) for x in like]


class _Splitter:
    """Splits one function. The old ops stay until the end, as they know their results' sizes."""

    def __init__(self) -> None:
        self.parts: dict[Value, Sequence[Value]] = {}
        self.old_control: list[Op] = []
        self.old_arguments: list[BlockArgument] = []

    def run(self, body: Block) -> None:
        for op in host_ops(body):
            self._split(op, Inserter(op))
        remove_dead_code(body)
        for op in self.old_control:
            erase(op)
        for argument in self.old_arguments:
            argument.block.erase_arg(argument)

    def _split(self, op: Op, b: Inserter) -> None:
        values = (x for inner in walk(op) for x in (*inner.operands, *inner.results))
        if isinstance(op, scf.While | scf.IndexSwitch):
            self._control(op, b)
        elif not any(_is_complex(value.type) for value in values):
            return
        elif isinstance(op, linalg.Structured):
            self._define(op.results, self._nest(op.nest, b))
        elif isinstance(op, linalg.Sort):
            self._define(op.results, self._sort(op, b))
        elif isinstance(op, linalg.Scan):
            self._define(op.results, self._scan(op, b))
        elif isinstance(op, scf.Yield | scf.Condition):
            op.operands = self._split_tensors(op.operands, b)
        elif type(op) in (flow.Reshape, flow.TieShape) and op.operands[0] in self.parts:
            type_of_part, sizes = _split_types(op.result_types)[0], op.group("sizes")
            self.parts[op.result] = [
                b.insert(type(op).build(type_of_part, source=part, sizes=sizes)).result
                for part in self.parts[op.operands[0]]
            ]
        else:
            op.operands = [self._joined(x, b) if x in self.parts else x for x in op.operands]

    def _define(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        rest = iter(new)
        for value in old:
            if _is_complex(value.type):
                self.parts[value] = list(islice(rest, 2))
            else:
                value.replace_all_uses_with(next(rest))

    def _joined(self, value: Value, b: Inserter) -> Value:
        sizes = (*_known_sizes(value), _PAIR)
        *index, which = loops_over(sizes)
        parts = [read(part, index) for part in self.parts[value]]
        source = self.parts[value][0].owner
        # A map that nothing else reads is computed here, so its parts need no memory.
        is_sole_use = isinstance(value.owner, linalg.Generic) and value.has_one_use()
        if (
            is_sole_use
            and isinstance(source, linalg.Generic)
            and source.is_map
            and len(source.results) == 2
        ):
            parts = [element_at(source.nest, n, tuple(index)) for n in range(2)]
        pair = select(which.eq(0), *parts)
        [pairs] = emit_nest(b, Nest(sizes, len(sizes), (pair,)))
        return b.insert(
            flow.Bitcast.build(value.type, source=pairs, sizes=dynamic_sizes(value))
        ).result

    def _split_tensors(self, values: Iterable[Value], b: Inserter) -> list[Value]:
        split: list[Value] = []
        for value in values:
            if not _is_complex(value.type):
                split.append(value)
            elif value in self.parts:
                split += self.parts[value]
            else:
                split += self._copied_apart(value, b)
        return split

    def _copied_apart(self, value: Value, b: Inserter) -> list[Value]:
        sizes, [type, _] = _known_sizes(value), _split_types([value.type])
        parts = self._nest(Nest(sizes, len(sizes), (read(value, loops_over(sizes)),)), b)
        return [
            part
            if part.type == type
            else b.insert(flow.Reshape.build(type, source=part, sizes=dynamic_sizes(value))).result
            for part in parts
        ]

    def _over_parts(
        self, roots: Iterable[Scalar], leaves: Sequence[Scalar], b: Inserter
    ) -> tuple[list[Scalar], list[Scalar]]:
        """Returns the parts of `roots`, and accumulators that stand for the parts of `leaves`."""
        views: dict[Value, Value] = {}

        def read_parts(node: Scalar) -> Scalar:
            if not (isinstance(node, Read) and node.type.is_complex):
                return node
            if (whole := node.tensor) in self.parts:
                return complex_of(*(read(part, node.args) for part in self.parts[whole]))
            if whole not in views:
                views[whole] = emit_bitcast(b, whole, (*sizes_of(whole), _PAIR), node.type.part)
            return complex_of(*(read(views[whole], (*node.args, which)) for which in (0, 1)))

        held = accumulators([part.type for part in _split_scalars(leaves)])
        replacements = dict(zip(leaves, _rejoined(held, leaves), strict=True))
        return _split_scalars(rewrite(roots, read_parts, replacements)), held

    def _nest(self, nest: Nest, b: Inserter) -> Sequence[Value]:
        roots, held = self._over_parts(nest.roots, nest.accumulators, b)
        count = len(held)
        split = with_fields(
            nest,
            values=tuple(roots[:count]),
            initial=tuple(roots[count:]) if nest.initial else (),
            target=() if nest.initial else tuple(roots[count:]),
            destinations=tuple(self._split_tensors(nest.destinations, b)),
        )
        return [x for part in as_real_contractions(split) or [split] for x in emit_nest(b, part)]

    def _sort(self, op: linalg.Sort, b: Inserter) -> Sequence[Value]:
        leaves = accumulators(list(map(element_of, op.ins)) * 2)
        test = op.precedes(leaves[: len(op.ins)], leaves[len(op.ins) :])
        roots, held = self._over_parts([test], leaves, b)
        ins = self._split_tensors(op.ins, b)
        arguments = [
            x for pair in zip(held[: len(ins)], held[len(ins) :], strict=True) for x in pair
        ]
        comparator, types = (
            emit_body(arguments, roots, linalg.ExtYield),
            (value.type for value in ins),
        )
        sort = linalg.Sort.build(*types, ins=ins, dimension=op.dimension, comparator=comparator)
        return b.insert(sort).results

    def _scan(self, op: linalg.Scan, b: Inserter) -> Sequence[Value]:
        leaves = accumulators(list(map(element_of, op.ins)) * 2)
        roots, held = self._over_parts(lift(op.body, leaves), leaves, b)
        return emit_scan_like(b, op, self._split_tensors(op.ins, b), emit_body(held, roots))

    def _control(self, op: Op, b: Inserter) -> None:
        if not any(map(_is_complex, op.result_types)):
            return
        for block in op.blocks:
            old, types = block.args, _split_types(block.arg_types)
            self._define(old, [block.insert_arg(type, len(block.args)) for type in types])
            self.old_arguments += old
        new = rebuild(op, self._split_tensors(op.operands, b), _split_types(op.result_types))
        self._define(op.results, new.results)
        op.operands = []
        self.old_control.append(op)
