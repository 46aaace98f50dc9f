"""Custom calls that stand for a CHLO op, as exporters write those that StableHLO lacks."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DictionaryAttr

from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Value
from refc.dialects.core.types import TensorType
from refc.dialects.stablehlo.custom_call import CustomCall
from refc.lowering.read.names import Names
from refc.lowering.read.retired import Retired

_FUNCTIONS = ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh", "tan")


class EncodedFunction(Retired, CustomCall):
    targets = tuple(f"mhlo.{function}" for function in _FUNCTIONS)

    def replacement(self, names: Names) -> Sequence[Value]:
        op = names.get_op(self.call_target_name.replace("mhlo.", "chlo."))
        return self.emit(op, self.arguments, self.result_types)


class EncodedTopK(Retired, CustomCall):
    """Without `mhlo.attributes`, k is the length of its results."""

    targets = ("mhlo.topk", "TopK")

    def replacement(self, names: Names) -> Sequence[Value]:
        given = self.attributes.get("mhlo.attributes")
        settings = dict(given.data) if isinstance(given, DictionaryAttr) else {}
        settings = {key: settings[key] for key in ("k", "largest") if key in settings}
        for type in self.result_types:
            if isinstance(type, TensorType) and type.rank and type.shape[-1] is not None:
                settings.setdefault("k", NumberAttr.of(type.shape[-1]))
        return self.emit(names.get_op("chlo.top_k"), self.arguments, self.result_types, **settings)
