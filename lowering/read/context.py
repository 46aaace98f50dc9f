"""The parser and the bytecode reader look up ops and attributes by name in this context.

It knows the names that each has had. To read an op under another name, add it to `_RENAMED_OPS`.
"""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnregisteredAttr, UnregisteredOp
from xdsl.ir import Attribute, Operation

from refc.dialects.core.discovery import all_ops, named_subclasses

_RENAMED_OPS = {
    "builtin.func": "func.func",
    "util.func": "func.func",
    "util.call": "func.call",
    "util.return": "func.return",
    "util.initializer.return": "func.return",
    "linalg_ext.sort": "iree_linalg_ext.sort",
    "iree_linalg_ext.map_gather": "iree_linalg_ext.map_load",
    "iree_linalg_ext.map_scatter": "iree_linalg_ext.map_store",
    "iree_tensor_ext.bitcast": "flow.tensor.bitcast",
    "flow.tensor.alloca": "flow.tensor.empty",
    "ml_program.func": "func.func",
    "ml_program.return": "func.return",
    "mhlo.dynamic-slice": "stablehlo.dynamic_slice",
    "mhlo.dynamic-update-slice": "stablehlo.dynamic_update_slice",
    "stablehlo.dynamic-slice": "stablehlo.dynamic_slice",
    "stablehlo.dynamic-update-slice": "stablehlo.dynamic_update_slice",
    # The tensors that this op names in its resources are skipped, as its executable has them too.
    "stream.tensor.dispatch": "stream.async.dispatch",
    "stream.resource.constant": "stream.async.constant",
    "stream.cmd.transfer": "stream.cmd.copy",
    "mhlo.topk": "chlo.top_k",
    "stablehlo.trace": "mhlo.trace",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "tosa.div": "tosa.intdiv",
    "tosa.int_div": "tosa.intdiv",
    "tosa.reduce_prod": "tosa.reduce_product",
}
# An op that its own dialect lacks is looked for in these. MLIR split `std` up in 2022.
_SUCCESSOR_DIALECTS = {
    "mhlo": ("stablehlo", "chlo"),
    "std": ("func", "arith", "cf"),
    "": ("builtin", "func", "arith", "cf"),
}
_TORCH = (
    "this is torch-mlir's own dialect; lower it with `torch-mlir-opt "
    "--torchdynamo-export-to-torch-backend-pipeline "
    "--torch-backend-to-linalg-on-tensors-backend-pipeline FILE -o linalg.mlir`, "
    "or export with output_type='linalg-on-tensors'"
)
_FOREIGN_DIALECTS = {
    "torch": _TORCH,
    "torch_c": _TORCH,
    "tf": "this is a TensorFlow graph; use refc.jit, or export it as StableHLO",
    "tfl": (
        "this is TFLite's own dialect, or an op that its converter to TOSA left; "
        "give refc the .tflite file"
    ),
    "vhlo": "VHLO is read as bytecode, not as text",
}


class ReadContext(Context):
    """A context serves one program, and notes whether that names an MHLO op."""

    has_mhlo = False

    def get_optional_op(
        self, name: str, *, dialect_stack: Sequence[str] = ()
    ) -> type[Operation] | None:
        dialect, _, mnemonic = name.rpartition(".")
        self.has_mhlo |= dialect == "mhlo"
        if known := self._loaded_ops.get(_RENAMED_OPS.get(name, name)):
            return known
        successors = _SUCCESSOR_DIALECTS.get(dialect, ())
        found = (self._loaded_ops.get(f"{other}.{mnemonic}") for other in successors)
        return next(filter(None, found), None) or UnregisteredOp.with_name(name)

    def get_optional_attr(self, name: str) -> type[Attribute] | None:
        known = self._loaded_attrs.get(_stablehlo_name(name))
        return known or unknown_class(name, False)

    def get_optional_type(self, name: str) -> Any:
        known = self._loaded_types.get(_stablehlo_name(name))
        return known or unknown_class(name, True)

    def op_named(self, name: str) -> type[Operation]:
        """Raises `ValueError` for an op that refc does not know."""
        if issubclass(cls := self.get_op(name), UnregisteredOp):
            raise ValueError(self._explain_unknown(name))
        return cls

    def _explain_unknown(self, name: str) -> str:
        message = f"unknown or unsupported op {name}"
        if cause := _FOREIGN_DIALECTS.get(name.partition(".")[0]):
            return f"{message}: {cause}"
        close = get_close_matches(name[:100], all_ops(), n=1, cutoff=0.9)
        return f"{message}; did you mean {close[0]}?" if close else message


def new_context() -> ReadContext:
    context = ReadContext()
    context.load_op(ModuleOp)
    for op in all_ops().values():
        context.load_op(op)
    for attribute in _attributes():
        context.load_attr_or_type(attribute)
    return context


@cache
def _attributes() -> list[type[Attribute]]:
    """Returns refc's attributes and types, but for the builtin ones, which have no dialect."""
    found = named_subclasses(Attribute)
    return [cls for cls in found if cls.__module__.startswith("refc.") and "." in cls.name]


@lru_cache(maxsize=1024)
def unknown_class(name: str, is_type: bool) -> type[UnregisteredAttr]:
    """Returns the same class for each name, since attributes of two classes are never equal."""
    return UnregisteredAttr.with_name_and_type(name, is_type)


def _stablehlo_name(name: str) -> str:
    """Returns StableHLO's name for one of MHLO's, and any other name as it is."""
    return f"stable{name[1:]}" if name.startswith("mhlo.") else name
