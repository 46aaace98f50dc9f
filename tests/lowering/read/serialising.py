"""Programs in the forms that jaxlib writes."""

import io

from jax._src.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import mhlo, stablehlo

from refc.dialects.core.op import walk

NEWEST = stablehlo.get_current_version()


def as_artifact(text, version=NEWEST):
    with make_ir_context():
        is_mixed = version == NEWEST
        return stablehlo.serialize_portable_artifact(ir.Module.parse(text), version, is_mixed)


def as_bytecode(text, version=6):
    with make_ir_context():
        output = io.BytesIO()
        ir.Module.parse(text).operation.write_bytecode(output, version)
        return output.getvalue()


def as_mhlo(text):
    mhlo.register_mhlo_passes()
    with make_ir_context():
        module = ir.Module.parse(text).operation
        passmanager.PassManager.parse("builtin.module(stablehlo-legalize-to-hlo)").run(module)
        return module.get_asm()


def outline(module):
    """All that gives a module its meaning, whether or not it spells its defaults out."""
    numbers, found = {}, []
    for op in walk(module):
        for value in (*op.results, *(arg for block in op.blocks for arg in block.args)):
            numbers[value] = len(numbers)
        properties = {field.key: getattr(op, field.name) for field in op.property_fields}
        found.append((op.name, [numbers[x] for x in op.operands], op.result_types, properties))
    return found
