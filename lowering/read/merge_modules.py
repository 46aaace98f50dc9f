"""Merges nested modules into the outermost one.

Bytecode always arrives as a module in a module, and some of IREE's programs nest them too. Every
later step looks for functions and globals in one flat list. The outer attributes win:

    module {                                    module @inner {
      module @inner {                  ->         func.func @main() { ... }
        func.func @main() { ... }               }
      }
    }
"""

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects.core.op import describe_location
from refc.errors import CompileError


def merge_modules(module: ModuleOp) -> None:
    """Merges nested modules into the outermost one."""
    blocks = [block for region in module.regions for block in region.blocks]
    is_plain = len(module.regions) == len(blocks) == 1 and not blocks[0].args
    if not is_plain or module.operands or module.results:
        cause = "a module has one block, and no operands or results"
        raise CompileError(cause, describe_location(module.location))
    if not isinstance(module.properties.get("sym_name", StringAttr("")), StringAttr):
        raise CompileError("a module's name is a string", describe_location(module.location))
    for op in list(module.ops):
        if isinstance(op, ModuleOp):
            merge_modules(op)
            Rewriter.inline_block(op.body.block, InsertPoint.before(op))
            module.attributes = op.attributes | module.attributes
            name = module.attributes.pop("sym_name", op.properties.get("sym_name"))
            if isinstance(name, StringAttr):
                module.properties.setdefault("sym_name", name)
            Rewriter.erase_op(op)
