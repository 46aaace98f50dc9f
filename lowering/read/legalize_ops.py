"""Replaces the ops that are another name for something that refc already has.

MHLO and the converter from TFLite have a few ops that StableHLO and TOSA lack, and exporters encode
some CHLO ops as custom calls. Replacing them here spares each a meaning and a lowering of its own:

    %a = mhlo.copy %x                               %b = chlo.erf %x
    %b = stablehlo.custom_call @mhlo.erf(%a)   ->   %c = stablehlo.reshape %b
    %c = mhlo.bitcast %b
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.ir import Attribute, Block

from refc.dialects import chlo, mhlo, stablehlo, tflite
from refc.dialects.core import syntax
from refc.dialects.core.discovery import all_ops
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Op, Value
from refc.dialects.core.types import BOOL, TensorType, tensor_type, type_of
from refc.dialects.scalar.expression import constant
from refc.dialects.stablehlo.common import Return
from refc.dialects.stablehlo.random import DISTRIBUTION, Rng
from refc.dialects.tosa.movement import Slice
from refc.dialects.upstream import builtin, func, tensor
from refc.dialects.upstream.tensor.shapes import InitTensor, Rank
from refc.lowering.boxing import Boxer
from refc.lowering.read import iree_patterns
from refc.lowering.read.convert_scf import build_if
from refc.lowering.read.patterns import Patterns, apply_patterns
from refc.lowering.rewriting import Inserter, move_body


def legalize_ops(module: ModuleOp) -> None:
    """Replaces the ops of MHLO, TFLite, IREE and older MLIR that equal some other op."""
    apply_patterns(module, {**PATTERNS, **iree_patterns.PATTERNS})


def _build_as(op: Op, cls: type[Op], **properties: Attribute) -> Sequence[Value]:
    """Inserts an op of another class, with the same operands and result types."""
    new = syntax.assemble(cls, op.operands, op.result_types, properties)
    return Inserter(op).insert(new).results


def _encoded_function(op: mhlo.EncodedFunction) -> Sequence[Value]:
    return _build_as(op, all_ops()[op.call_target_name.replace("mhlo.", "chlo.")])


def _encoded_top_k(op: mhlo.EncodedTopK) -> Sequence[Value]:
    given = op.attributes.get("mhlo.attributes")
    entries = given.data if isinstance(given, DictionaryAttr) else {}
    properties = {key: entries[key] for key in ("k", "largest") if key in entries}
    for type in op.result_types:
        if isinstance(type, TensorType) and type.rank and type.shape[-1] is not None:
            properties.setdefault("k", INT.encode(type.shape[-1]))
    return _build_as(op, chlo.TopK, **properties)


def _tflite_top_k(op: tflite.TopK) -> Sequence[Value]:
    new = chlo.TopK.build(*op.result_types, operand=op.input, k=op.type.shape[-1])
    return Inserter(op).insert(new).results


def _tflite_if(op: tflite.If) -> Sequence[Value]:
    def calling(callee: str) -> Block:
        call = func.Call.build(*op.result_types, callee=callee, arguments=op.arguments)
        return Block([call, Return.build(values=call.results)])

    boxer, branches = Boxer(op), map(calling, (op.then_branch, op.else_branch))
    scalar = boxer.insert(stablehlo.Reshape.build(tensor_type((), BOOL), operand=op.condition))
    return boxer.insert(build_if(boxer, scalar.result, *branches)).results


PATTERNS: Patterns = {
    builtin.UnrealizedCast: lambda op: [op.operand],
    mhlo.AddDependency: lambda op: [op.operand],
    mhlo.Copy: lambda op: [op.operand],
    mhlo.Domain: lambda op: [op.operand],
    mhlo.Trace: lambda op: [],
    mhlo.Bitcast: lambda op: _build_as(op, stablehlo.Reshape),
    mhlo.Fusion: lambda op: move_body(op.body, op.inputs, op),
    mhlo.RngNormal: lambda op: _build_as(op, Rng, rng_distribution=DISTRIBUTION.encode("NORMAL")),
    mhlo.RngUniform: lambda op: _build_as(op, Rng, rng_distribution=DISTRIBUTION.encode("UNIFORM")),
    mhlo.EncodedFunction: _encoded_function,
    mhlo.EncodedTopK: _encoded_top_k,
    tflite.Slice: lambda op: _build_as(op, Slice),
    tflite.TopK: _tflite_top_k,
    tflite.If: _tflite_if,
    InitTensor: lambda op: _build_as(op, tensor.Empty),
    Rank: lambda op: [Inserter(op).emit(constant(type_of(op.source).rank))],
}
