"""`docs/ops.md` is generated from the ops themselves. `--update-docs` rewrites it."""

from itertools import groupby

from refc.dialects import linalg
from refc.dialects.core.discovery import all_ops, import_all
from refc.dialects.core.op import Op, Terminator
from refc.dialects.sharding import sdy
from refc.dialects.stablehlo import asynchronous, collectives, transfers, tuples
from refc.dialects.testing.harness import RunParallel
from refc.dialects.upstream import arith, cf, func, tensor
from refc.lowering.linalg.builder import LOWERINGS
from refc.options import TARGETS
from tests.test_pages import ROOT, assert_is_current

INTRODUCTION = """# Ops by target

This page is generated from the code. An `mhlo` op is read as its StableHLO twin, and scalar `arith`
and `math` ops run on every target. [conformance.md](conformance.md) has the pass rates.

"""
DIALECTS = [
    "stablehlo", "chlo", "tosa", "shape", "tensor", "linalg", "iree_linalg_ext",
    "complex", "cf", "util", "sdy",
    "check", "interpreter",
]  # fmt: skip
# Those that a pass of their own rewrites, or that are part of the linalg level.
WITHOUT_LOWERING = (
    *(func.Call, tuples.Tuple, tuples.GetTupleElement, tuples.MakingToken, arith.Constant),
    *(linalg.Generic, linalg.Fill, tensor.Empty, tensor.Extract),
    *(collectives.ProcessId, transfers.Transfer, RunParallel, sdy.Annotation, sdy.Computation),
    *(asynchronous.AsyncStart, asynchronous.AsyncDone),
)
REWRITTEN_FOR_ALL = (
    *(
        cf.Branch.name,
        cf.ConditionalBranch.name,
        cf.Switch.name,
        linalg.Index.name,
        "stablehlo.custom_call",
    ),
    *("stablehlo.uniform_quantize", "stablehlo.uniform_dequantize", sdy.NamedMesh.name),
    *("linalg.init_tensor", "tensor.rank", "util.align", "iree_linalg_ext.index"),
)
# Like the ops of the `stream` dialect, these appear only in IR that is not compiled.
OF_THE_STREAM_LEVEL = ("util.buffer.constant", "util.null")
STATE = ("util.global", "util.initializer", "tosa.variable")


def support(op):
    """On the reference, and on the targets that compile."""
    if op.name in REWRITTEN_FOR_ALL or op.name.startswith(STATE):
        return "yes", "yes"
    is_lowered = issubclass(op, (*LOWERINGS, *WITHOUT_LOWERING))
    compiled = "yes" if is_lowered else "no"
    return "no" if op.evaluate is Op.evaluate else "yes", compiled


def listed_ops():
    import_all("refc.lowering.linalg")
    ops = [
        op
        for op in all_ops().values()
        if op.dialect_name() in DIALECTS
        and not issubclass(op, Terminator)
        and op.name not in OF_THE_STREAM_LEVEL
    ]
    return sorted(ops, key=lambda op: (DIALECTS.index(op.dialect_name()), support(op), op.name))


def test_every_op_runs_on_every_target():
    assert [op.name for op in listed_ops() if "no" in support(op)] == []


def test_the_page_is_current(pytestconfig):
    compiled = ", ".join(f"`{target}`" for target in TARGETS if target != "reference")
    lines = [f"| Dialect | Ops | `reference` | {compiled} |", "| --- | --- | --- | --- |"]
    for (dialect, cells), ops in groupby(listed_ops(), lambda op: (op.dialect_name(), support(op))):
        names = ", ".join(f"`{op.name.partition('.')[2]}`" for op in ops)
        lines.append(f"| `{dialect}` | {names} | {' | '.join(cells)} |")
    assert_is_current(pytestconfig, ROOT / "docs/ops.md", INTRODUCTION + "\n".join(lines) + "\n")
