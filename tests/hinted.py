"""Programs with a `compilation_info`, and what their schedules choose."""

from refc.compiler import compile_module, flags_from
from refc.compiler.switches import overrides_for
from refc.inputs import read_program

A, B, C = "tensor<48x40xf32>", "tensor<40x96xf32>", "tensor<48x96xf32>"


def info(config, more=""):
    return f"compilation_info = #iree_codegen.compilation_info<lowering_config = {config}{more}>"


def tiles(sizes, more=""):
    return info(f"<tile_sizes = {sizes}>", more)


def matmul(attributes=""):
    """The product is at 2:3."""
    return f"""func.func @main(%a: {A}, %b: {B}) -> {C} {{
  %0 = "mhlo.dot"(%a, %b) {{{attributes}}} : ({A}, {B}) -> {C}
  %1 = mhlo.abs %0 : {C}
  return %1 : {C}
}}"""


def chosen(text, target="cpu", *words):
    """For each kernel, the value of each choice. It generates no code."""
    flags = flags_from(["--compile-to=kernel", "--target-cpu=avx2", *words])
    overrides = overrides_for(flags)
    compile_module(read_program(text, "x.mlir"), [target], flags, overrides)
    return [{n: x.value for n, x in each.made.items()} for each in overrides.chosen.values()]
