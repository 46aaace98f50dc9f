"""This pass writes each part of a concatenation into the result as soon as it is computed.

`fuse-insertions` can then have a part's own dispatch do the writing, so that nothing is copied.
Other nests that read the part read its window of the result instead. A part that is itself a
concatenation along the same axis is such a window too:

    %a = conv %x                           %a = conv %x
    %p = pool %a                           %half = insert %a into (empty)[:, 0:8]
    %b = conv %p                   ->      %p = pool %half[:, 0:8]
    %y = concatenate %a, %b                %b = conv %p
                                           %y = insert %b into %half[:, 8:16]
"""

from dataclasses import replace as with_fields
from itertools import pairwise
from typing import NamedTuple

from xdsl.ir import Block, Operation

from refc.dialects import linalg
from refc.dialects.core.op import Op, Value, ops_of
from refc.dialects.iree import hal
from refc.dialects.scalar.expression import Index, Read, Scalar, read, reads_in, rewrite
from refc.lowering.analysis.concatenations import Part, is_worth_splitting, parts_of
from refc.lowering.analysis.estimates import estimated_count
from refc.lowering.cleanup import function_pass
from refc.lowering.linalg.builder.nests import emit_empty, emit_nest
from refc.lowering.rewriting import Inserter, erase, replace
from refc.lowering.traversal import host_blocks, positions_in

_LEAST_SHARE = 1 / 4  # So much of a result must need no copy, to repay the dispatches for the rest.


class _Insertion(NamedTuple):
    """Says that a part is written just `after` an op."""

    after: Op
    part: Part


@function_pass
def split_concatenations(body: Block) -> None:
    """Turns a large concatenation into an insertion of each part, right after its producer."""
    for block in host_blocks(body):
        for op in reversed(ops_of(block)):
            if isinstance(op, linalg.Generic) and op.parent is block and op.is_map:
                _split(op, block)


def _split(op: linalg.Generic, block: Block) -> None:
    # Across devices, each part is better left where it is computed.
    if is_worth_splitting(op.type.shape) and not hal.device_of(op):
        splitter = _Splitter(op, block)
        if splitter.saved >= _LEAST_SHARE * estimated_count(op.type.shape):
            splitter.run()


class _Splitter:
    """Plans the insertions for one concatenation and for those within it, and then emits them."""

    def __init__(self, root: linalg.Generic, block: Block) -> None:
        self.root, self.block = root, block
        self.insertions = list[_Insertion]()
        self.windows = dict[Value, Part]()  # These tensors will be read from the result.
        self.concatenations = list[linalg.Generic]()
        self.saved = 0  # So many elements need no copy any more.
        self._plan(root, 0)

    def _plan(self, op: linalg.Generic, start: int) -> None:
        self.concatenations.append(op)
        for part in parts_of(op.nest):
            part, tensor = part._replace(start=start + part.start), part.tensor
            if tensor is None or not self._can_be_window(tensor, op):
                self.insertions.append(_Insertion(op, part))
                continue
            producer = tensor.owner
            assert isinstance(producer, linalg.Generic)
            self.windows[tensor] = part
            self.saved += estimated_count(part.nest.sizes)
            if (inner := parts_of(producer.nest)) and inner[0].axis == part.axis:
                self._plan(producer, part.start)
            else:
                self.insertions.append(_Insertion(producer, part))

    def _can_be_window(self, tensor: Value, user: linalg.Generic) -> bool:
        """Returns whether only nests in this block give and read the tensor, and `user` once."""
        ops = [tensor.owner, *self._readers(tensor)]
        are_nests = all(isinstance(x, linalg.Generic) and x.parent is self.block for x in ops)
        reads = [node for node in reads_in(*user.nest.values) if node.tensor is tensor]
        return are_nests and len(reads) == 1 and tensor not in self.windows

    def _readers(self, tensor: Value) -> set[Operation | None]:
        return {self.block.find_ancestor_op_in_block(use.operation) for use in tensor.uses}

    def run(self) -> None:
        positions = positions_in(self.block)
        readers = {op for tensor in self.windows for op in self._readers(tensor)}
        nests = {x for x in readers if isinstance(x, linalg.Generic)} - {*self.concatenations}
        versions = list[tuple[int, Value]]()
        followers = dict(pairwise(ops_of(self.block)))
        for after, part in sorted(self.insertions, key=lambda x: positions[x.after]):
            host, root = Inserter(followers[after]), self.root
            whole = (
                versions[-1][1]
                if versions
                else emit_empty(host, root.nest.sizes, root.element_type)
            )
            target = _shifted(part.nest.loops, part)
            [whole] = emit_nest(host, with_fields(part.nest, target=target, destinations=(whole,)))
            assert isinstance(whole.owner, Op)
            whole.owner.location = root.location
            versions.append((positions[after], whole))
        replace(self.root, [versions[-1][1]])
        # A reader may give a window itself, so it is rebuilt only after that window's readers.
        for op in sorted(nests, key=positions.__getitem__, reverse=True):
            # To read any older version would force the next insertion to copy it.
            self._redirect(op, [whole for at, whole in versions if at < positions[op]][-1])
        for op in self.concatenations[1:]:
            if not op.result.uses:
                erase(op)

    def _redirect(self, op: linalg.Generic, whole: Value) -> None:
        def change(node: Scalar) -> Scalar:
            if isinstance(node, Read) and (part := self.windows.get(node.tensor)):
                return read(whole, _shifted(node.args, part))
            return node

        nest = op.nest
        replace(op, emit_nest(Inserter(op), nest.with_roots(rewrite(nest.roots, change))))


def _shifted(index: tuple[Index, ...], part: Part) -> tuple[Index, ...]:
    return tuple(i + part.start if d == part.axis else i for d, i in enumerate(index))
