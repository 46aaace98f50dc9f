"""Writes into the type of each resource how long its storage lives.

`allocate` packs only transient storage into the arena. What the caller gives or gets is external,
and weights are constant. All values in one storage have the same lifetime.

    %x = import %arg : resource<*>            %x = import %arg : resource<external>
    %t = alloca : resource<*>           ->    %t = alloca : resource<transient>
    %r = alloca : resource<*>                 %r = alloca : resource<external>    # it is exported
"""

from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from refc.dialects import stream
from refc.dialects.core.op import Value
from refc.lowering.analysis.storage import Origins, is_resource
from refc.lowering.cleanup import function_pass
from refc.lowering.traversal import host_ops, values_defined_by


@function_pass
def assign_lifetimes(body: Block) -> None:
    """Marks what the caller gives or gets external, weights constant, and the rest transient."""
    ops, origins = host_ops(body), Origins()
    exported = {origins[op.source] for op in ops if isinstance(op, stream.Export)}
    values = [v for op in ops for v in values_defined_by(op)]
    lifetimes = {v: _lifetime(origins[v], exported) for v in values if is_resource(v)}
    for value, lifetime in lifetimes.items():
        Rewriter.replace_value_with_new_type(value, lifetime)


def _lifetime(storage: Value, exported: set[Value]) -> stream.ResourceType:
    if isinstance(storage.owner, stream.Constant):
        return stream.CONSTANT
    is_external = storage in exported or isinstance(storage.owner, stream.Import)
    return stream.EXTERNAL if is_external else stream.TRANSIENT
