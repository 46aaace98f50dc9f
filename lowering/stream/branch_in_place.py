"""Lets a switch leave a result in the storage of the value that its branches update or pass on.

Each branch ends by copying its results into storage that all the branches share. In a loop that
carries a large tensor through a switch, that would copy the tensor at each step. If the old value
has no use after the switch, its own storage can be the shared one:

    %shared = alloca                         switch {
    switch {                                   %y = dispatch outs(%x)
      %y = dispatch outs(%x)         ->        yield %y
      yield copy %y, %shared                 } {
    } {                                        yield %x
      yield copy %x, %shared }               }
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from refc.dialects import stream
from refc.dialects.core.op import Value, last_op, yielded
from refc.dialects.iree import hal
from refc.dialects.upstream import scf
from refc.dialects.upstream.arith import expression_of
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.last_uses import LastUses, is_defined_in
from refc.lowering.analysis.storage import is_temporary, previous, size_of
from refc.lowering.cleanup import remove_dead_code
from refc.lowering.rewriting import move_before, replace
from refc.lowering.traversal import host_ops


def branch_in_place(module: ModuleOp) -> None:
    """Lets the branches of a switch update a value in place, or pass it on without a copy."""
    if len(hal.device_names(module)) > 1:
        return  # The old value may be on another device than the result.
    for function in functions(module):
        switches = [op for op in host_ops(function.body) if isinstance(op, scf.IndexSwitch)]
        for switch in reversed(switches):
            taken, uses = set[Value](), LastUses()
            homes = [_home_of(switch, n, taken, uses) for n in range(len(switch.results))]
            for position, home in enumerate(homes):
                if home is not None:
                    for block in switch.blocks:
                        _leave_in(home, block, position, switch)
        if switches:
            remove_dead_code(function.body)


def _home_of(
    switch: scf.IndexSwitch, position: int, taken: set[Value], uses: LastUses
) -> Value | None:
    """Takes the one value from outside that the branches make a result of, if it can be reused."""
    ends = (yielded(block)[position].owner for block in switch.blocks)
    if len(copies := [op for op in ends if isinstance(op, stream.AsyncCopy)]) < len(switch.blocks):
        return None  # The pass has run before.
    olds = {_outer_version(copy.source, switch) for copy in copies} - {None}
    if len(olds) != 1 or (home := olds.pop()) is None or home in taken:
        return None
    has_room = expression_of(size_of(home)) is expression_of(copies[0].size)
    if not (has_room and is_temporary(home) and uses.is_dead_after(home, switch)):
        return None
    taken.add(home)
    return home


def _outer_version(value: Value, switch: scf.IndexSwitch) -> Value | None:
    """Returns the value from outside the switch in whose storage `value` is, if there is one."""
    version: Value | None = value
    while version is not None and is_defined_in(version, switch):
        version = previous(version)
    return version


def _leave_in(home: Value, block: Block, position: int, switch: scf.IndexSwitch) -> None:
    copy = yielded(block)[position].owner
    assert isinstance(copy, stream.AsyncCopy)
    if _outer_version(copy.source, switch) is home:
        replace(copy, [copy.source])
    else:  # The copies of the other results may still read what is in the home.
        copy.operands = [copy.source, home, copy.size]
        move_before([copy], last_op(block))
