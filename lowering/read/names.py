"""Today's op or attribute for each name that it has had."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import UnregisteredAttr, UnregisteredOp
from xdsl.ir import Attribute, Operation

from refc.dialects.core.op import Op

_RENAMED_OPS = {
    "builtin.func": "func.func",
    "util.func": "func.func",
    "util.call": "func.call",
    "util.return": "func.return",
    "util.initializer.return": "func.return",
    "ml_program.func": "func.func",
    "ml_program.return": "func.return",
    "mhlo.dynamic-slice": "stablehlo.dynamic_slice",
    "mhlo.dynamic-update-slice": "stablehlo.dynamic_update_slice",
    "stablehlo.dynamic-slice": "stablehlo.dynamic_slice",
    "stablehlo.dynamic-update-slice": "stablehlo.dynamic_update_slice",
    "mhlo.topk": "chlo.top_k",
    "stablehlo.trace": "mhlo.trace",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "tosa.div": "tosa.intdiv",
    "tosa.int_div": "tosa.intdiv",
    "tosa.reduce_prod": "tosa.reduce_product",
}
# Where to look for an op that its own dialect lacks. `std` was split up in 2022.
_HEIRS = {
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


class Names(Context):
    """Serves one program, and notes whether that is MHLO."""

    has_mhlo = False

    def get_optional_op(
        self, name: str, *, dialect_stack: Sequence[str] = ()
    ) -> type[Operation] | None:
        dialect, _, mnemonic = name.rpartition(".")
        self.has_mhlo |= dialect == "mhlo"
        if known := self._loaded_ops.get(_RENAMED_OPS.get(name, name)):
            return known
        heirs = (self._loaded_ops.get(f"{heir}.{mnemonic}") for heir in _HEIRS.get(dialect, ()))
        return next(filter(None, heirs), None) or UnregisteredOp.with_name(name)

    def get_optional_attr(self, name: str) -> type[Attribute] | None:
        known = self._loaded_attrs.get(_twin(name))
        return known or unknown_class(name, False)

    def get_optional_type(self, name: str) -> Any:
        known = self._loaded_types.get(_twin(name))
        return known or unknown_class(name, True)

    def explain_unknown(self, name: str) -> str:
        message = f"unknown or unsupported op {name}"
        if cause := _FOREIGN_DIALECTS.get(name.partition(".")[0]):
            return f"{message}: {cause}"
        names = [op.name for op in self.loaded_ops if issubclass(op, Op)]
        return message + "".join(
            f"; did you mean {close}?" for close in get_close_matches(name[:100], names, 1, 0.9)
        )


@lru_cache(maxsize=1024)
def unknown_class(name: str, is_type: bool) -> type[UnregisteredAttr]:
    """One class for each name, since attributes of two classes are never equal."""
    return UnregisteredAttr.with_name_and_type(name, is_type)


def _twin(name: str) -> str:
    """StableHLO's name for one of MHLO's."""
    return f"stable{name[1:]}" if name.startswith("mhlo.") else name
