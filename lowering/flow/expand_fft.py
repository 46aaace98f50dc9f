"""This pass lets IR whose Fourier transforms were lowered for a CPU be compiled for a GPU.

A GPU has no schedule for `linalg_ext.fft`. The ops of such a dispatch go back into the function,
each transform becomes contractions, and dispatches are formed anew:

                                        %a = flow.dispatch @contract_1(%x)
    %y = flow.dispatch @fft_0(%x)  ->   %b = flow.dispatch @contract_2(%a)
                                        %y = flow.dispatch @map_3(%b)
"""

from xdsl.dialects.builtin import ModuleOp

from refc.dialects import flow, linalg
from refc.dialects.linalg.nest import loops_over
from refc.dialects.upstream.func import functions
from refc.dialects.upstream.tensor import sizes_of
from refc.lowering.flow.form_dispatches import form_dispatches
from refc.lowering.flow.outline_dispatches import outline_dispatches
from refc.lowering.flow.split_complex import split_complex
from refc.lowering.flow.unfuse_attention import inline_executables
from refc.lowering.linalg.builder import Builder
from refc.lowering.linalg.builder.fourier.axis import whole
from refc.lowering.linalg.builder.fourier.products import ByProducts
from refc.lowering.rewriting import replace
from refc.lowering.traversal import host_ops


def expand_fft(module: ModuleOp) -> None:
    """Replaces each dispatch of `linalg_ext.fft` by dispatches of contractions."""
    executables = (op for op in module.ops if isinstance(op, flow.Executable))
    if not (unsuited := {op for op in executables if op.kind is flow.DispatchKind.FFT}):
        return
    inline_executables(module, unsuited)
    for function in functions(module):
        for op in host_ops(function.body):
            if isinstance(op, linalg.Fft):
                _expand(op, Builder(op))
    split_complex(module)
    form_dispatches(module)
    outline_dispatches(module)


def _expand(op: linalg.Fft, b: Builder) -> None:
    d, sizes = op.dimension, sizes_of(op.results[0])
    axis = ByProducts(b, sizes[:d], sizes[d + 1 :], op.element_type)
    x = axis.padded(axis.joined(op.ins), op.given)
    y = (
        axis.to_real(x, op.length)
        if op.gives_real
        else axis.transform(x, op.length, op.kept, False)
    )
    z = whole(y, d)(*loops_over(sizes))
    replace(op, b.nest(linalg.Nest(sizes, len(sizes), (z.real, z.imag)[: len(op.results)])))
