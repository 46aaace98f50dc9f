"""This module describes a module's functions and globals for an artifact's manifest."""

from collections.abc import Collection, Sequence
from typing import Any

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, StringAttr

from refc.dialects.core.types import ElementType, TensorType
from refc.dialects.iree import hal
from refc.dialects.iree.globals import (
    IS_INITIALIZER,
    Global,
    given,
    globals_of,
    holds_handles,
    taken,
)
from refc.dialects.stablehlo.tuples import leaf_types
from refc.dialects.upstream.func import Func, entry_points, names_of
from refc.elements import NAMES
from refc.errors import CompileError
from refc.lowering.analysis.ranks import ranks_of
from refc.runtime.artifact import ArtifactWriter


def check_signatures(module: ModuleOp) -> None:
    """Refuses what a caller cannot pass. Scalars are allowed, as a pass makes them tensors."""
    if not entry_points(module):
        raise CompileError("the program has no public function")
    for function in entry_points(module):
        types = [*function.inputs, *function.outputs]
        for type in leaf_types([type for type in types if not isinstance(type, ElementType)]):
            if not isinstance(type, TensorType):
                cause = "a public function takes and gives ranked tensors, tuples and tokens"
                raise function.error(f"@{function.sym_name} has {type} in its signature; {cause}")


def names(module: ModuleOp) -> dict[str, Any]:
    """Returns what only `refc.iree` reads: the module's name, and how functions nest values."""
    structures = {f.sym_name: _structure(f) for f in entry_points(module)}
    return {
        "module": module.sym_name.data if module.sym_name else None,
        "iree.abi": {name: text for name, text in structures.items() if text},
    }


def _structure(function: Func) -> str | None:
    reflection = function.attributes.get("iree.reflection")
    attributes = reflection.data if isinstance(reflection, DictionaryAttr) else function.attributes
    text = attributes.get("iree.abi")
    return text.data if isinstance(text, StringAttr) else None


def _described(type: TensorType) -> dict[str, Any]:
    return {"shape": type.shape, "element": NAMES[type.element.dtype]}


def signatures(module: ModuleOp) -> dict[str, Any]:
    def side(
        types: Sequence[Any], state: Collection[Global], names: Sequence[str]
    ) -> list[dict[str, Any]]:
        leaves = leaf_types(types[: len(types) - len(state)])
        own = [_described(type) for type in leaves if isinstance(type, TensorType)]
        if len(names) == len(own):
            own = [tensor | {"name": name} for tensor, name in zip(own, names, strict=True)]
        return [*own, *(_described(v.tensor) | {"global": v.sym_name} for v in state)]

    return {
        f.sym_name: {
            "inputs": side(f.inputs, taken(f).values(), names_of(f)[0]),
            "outputs": side(f.outputs, given(f), names_of(f)[1]),
            "is_initializer": IS_INITIALIZER in f.attributes,
            **ranks_of(module, f),
        }
        for f in entry_points(module)
    }


def variables(module: ModuleOp, writer: ArtifactWriter) -> dict[str, Any]:
    return {
        variable.sym_name: {
            **_described(variable.tensor),
            "is_mutable": variable.is_mutable,
            "device": hal.device_of(variable),
            "initial_shape": variable.initial.type.shape,
            "value": writer.add_blob(variable.initial.data[0]),
        }
        for variable in ([] if holds_handles(module) else globals_of(module))
    }
