"""From a graph of ATen ops to linalg text. The graph's inputs, weights too, are its arguments."""

import re
import subprocess
import sys

from torch import fx
from torch_mlir import ir
from torch_mlir.dialects.torch import register_dialect
from torch_mlir.extras.fx_importer import FxImporter

from refc.errors import CompileError
from refc.frontends.torch.unsigned import widen_bytes

# In a process of its own, since torch-mlir crashes on some programs.
_LOWERING = [
    *(sys.executable, "-m", "torch_mlir.tools.opt", "--mlir-print-debuginfo"),
    "--mlir-print-ir-after-failure",
    "--torchdynamo-export-to-torch-backend-pipeline",
    "--torch-backend-to-linalg-on-tensors-backend-pipeline",
]
_DIAGNOSTIC = re.compile(r"^(?:(.+:\d+:\d+): |<unknown>:0: )?error: (.*)", re.MULTILINE)
_OP = re.compile(r"torch\.(aten\.[\w.]+)")


def linalg_of(graph: fx.GraphModule, is_dynamic: bool) -> str:
    """Each op of the text has the location of the Python that it comes from."""
    widen_bytes(graph.graph)
    text = _imported(graph, is_dynamic)
    done = subprocess.run(_LOWERING, input=text, capture_output=True, encoding="utf-8")
    if done.returncode == 0:
        return done.stdout
    if not (diagnostic := _DIAGNOSTIC.search(done.stderr)):
        raise CompileError(f"torch-mlir crashed on this program: {done.stderr[:200]}")
    location, cause = diagnostic.groups()
    # It may blame a constant. Then the op is the first that is left in the IR, which follows.
    op = "failed to legalize" in cause and _OP.search(done.stderr, diagnostic.start())
    raise CompileError(f"torch-mlir cannot lower {op[1] if op else f'this: {cause}'}", location)


def _imported(graph: fx.GraphModule, is_dynamic: bool) -> str:
    with ir.Context() as context:
        register_dialect(context)
        importer = FxImporter(context=context)
        try:
            function = importer.import_graph_module(graph)
        except (NotImplementedError, AssertionError, KeyError, TypeError, ir.MLIRError) as error:
            raise CompileError(f"torch-mlir cannot import this: {str(error)[:200]}") from error
        if is_dynamic:
            # No dynamic size broadcasts, as PyTorch guards against 1. And the older lowering of
            # views, which is the default, is wrong for two dynamic sizes.
            for promise in ("torch.assume_strict_symbolic_shapes", "torch.disable_legacy_view"):
                function.attributes[promise] = ir.UnitAttr.get()
        return str(importer.module_op.get_asm(enable_debug_info=True))
