"""Writes the module that XLA compiles in place of a program that refc has compiled.

The stub has the program's signature, with its donations, shardings and layouts, so JAX cannot tell
the two apart. Its body is one custom call:

    func.func @main(%x {tf.aliasing_output = 0}, %y) {
      %z = stablehlo.custom_call @refc(%x, %y) {output_operand_aliases = [...]}
      return %z
    }
"""

from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo

from refc.frontends.jax.programs import Program

_DONATION = "tf.aliasing_output"
_TYPED_FFI = 4  # This `api_version` has a dictionary as its configuration.


def _main_of(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def donations_of(module: Any) -> dict[int, int]:
    """Maps the position of each donated argument to that of the result which takes its buffer."""
    listed = enumerate(_main_of(module).attributes.get("arg_attrs", ()))
    return {n: given[_DONATION].value for n, given in listed if _DONATION in given}


def stub_for(module: Any, program: Program) -> Any:
    main = _main_of(module)
    with module.context, main.location:
        stub = ir.Module.create()
        _copy_attributes(module.operation, stub.operation)
        with ir.InsertionPoint(stub.body):
            for op in module.body.operations:
                if op.operation.name == "sdy.mesh":
                    op.operation.clone()
            function: Any = func.FuncOp("main", main.type)
        _copy_attributes(main, function)
        with ir.InsertionPoint(function.add_entry_block()):
            operands = list(map(_to_bytes, function.arguments))
            results = _call(program, operands, list(map(_type_in_bytes, main.type.results)))
            func.ReturnOp(list(map(_from_bytes, results, main.type.results)))
    return stub


def _copy_attributes(source: Any, target: Any) -> None:
    for name in source.attributes:
        target.attributes[name] = source.attributes[name]


def _call(program: Program, operands: list[Any], types: list[Any]) -> Any:
    aliases = [
        stablehlo.OutputOperandAlias.get([result] if len(types) > 1 else [], operand, [])
        for operand, result in program.aliases.items()
    ]
    ui64 = ir.IntegerType.get_unsigned(64)
    config: Any = {key: ir.IntegerAttr.get(ui64, n) for key, n in program.attributes.items()}
    # Without layouts, XLA would pass arrays in the order that a caller has asked for.
    return stablehlo.CustomCallOp(
        types,
        operands,
        program.target,
        has_side_effect=ir.BoolAttr.get(True),
        backend_config=ir.DictAttr.get(config),
        api_version=ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _TYPED_FFI),
        operand_layouts=_row_major([x.type for x in operands]),
        result_layouts=_row_major(types),
        output_operand_aliases=ir.ArrayAttr.get(aliases),
    ).results


def _row_major(types: list[Any]) -> Any:
    orders: Any = (np.arange(type.rank, dtype=np.int64)[::-1].copy() for type in types)
    index = ir.IndexType.get()
    return ir.ArrayAttr.get([ir.DenseIntElementsAttr.get(order, type=index) for order in orders])


# refc holds a token as an empty tensor, and gives a whole byte to an element that XLA packs.


def _is_token(type: Any) -> bool:
    return not isinstance(type, ir.RankedTensorType)


def _packed_bits(type: Any) -> int | None:
    bits: int = getattr(type.element_type, "width", 8)  # A complex type has no width.
    return bits if 1 < bits < 8 else None


def _unsigned(type: Any, bits: int) -> Any:
    return ir.RankedTensorType.get(type.shape, ir.IntegerType.get_unsigned(bits))


def _type_in_bytes(type: Any) -> Any:
    if _is_token(type):
        return ir.RankedTensorType.get([0], ir.IntegerType.get_signless(1))
    return _unsigned(type, 8) if _packed_bits(type) else type


def _to_bytes(x: Any) -> Any:
    held = _type_in_bytes(x.type)
    if _is_token(x.type):
        return stablehlo.constant(ir.DenseElementsAttr.get_splat(held, ir.BoolAttr.get(False)))
    if bits := _packed_bits(x.type):
        return stablehlo.convert(held, stablehlo.bitcast_convert(_unsigned(x.type, bits), x))
    return x


def _from_bytes(x: Any, type: Any) -> Any:
    if _is_token(type):
        return stablehlo.create_token()  # XLA hands it out only once the whole stub has run.
    if bits := _packed_bits(type):
        return stablehlo.bitcast_convert(type, stablehlo.convert(_unsigned(type, bits), x))
    return x
