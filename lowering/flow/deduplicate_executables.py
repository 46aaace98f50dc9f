"""This pass merges executables that compute the same thing, so that each is compiled once.

The layers of a model mostly repeat, so a few kernels serve hundreds of dispatches:

    flow.executable @map_0 { tanh }          flow.executable @map_0 { tanh }
    flow.executable @map_1 { tanh }    ->
    %a = flow.dispatch @map_0(%x)            %a = flow.dispatch @map_0(%x)
    %b = flow.dispatch @map_1(%y)            %b = flow.dispatch @map_0(%y)
"""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr

from refc.dialects import flow
from refc.dialects.core.op import ops_of
from refc.dialects.upstream.func import functions
from refc.lowering.analysis.fingerprint import fingerprint
from refc.lowering.rewriting import erase
from refc.lowering.traversal import host_ops


def deduplicate_executables(module: ModuleOp) -> None:
    """Keeps one of the executables that are equal but for names and locations."""
    first_names: dict[Hashable, str] = {}
    renamed = {}
    for op in ops_of(module.body.block):
        if isinstance(op, flow.Executable):
            key = fingerprint(op, ignoring=["sym_name"])
            renamed[op.sym_name] = first_names.setdefault(key, op.sym_name)
            if renamed[op.sym_name] != op.sym_name:
                erase(op)
    for function in functions(module):
        for op in host_ops(function.body):
            if isinstance(op, flow.Dispatch):
                op.properties["callee"] = SymbolRefAttr(renamed[op.callee])
