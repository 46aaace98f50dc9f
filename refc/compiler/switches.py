"""`--disable`, `--tuning` and hints: what a user says about how a program is optimised."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp

from refc.codegen import tuning_file
from refc.codegen.choices import OPTIMISATIONS
from refc.codegen.overrides import Overrides, hinted_ops
from refc.errors import CompileError, warn
from refc.lowering.input.read_hints import read_hints
from refc.lowering.pipeline import Pass

# The passes that only make a program faster or smaller. The other optional ones give ops meaning.
OPTIMISING_PASSES = (
    "drop-loop-invariants",
    "simplify",
    "sort-for-top-k",
    "unify-sizes",
    "fold-weights",
    "skip-holes",
    "unroll-reductions",
    "fuse-elementwise",
    "split-reductions",
    "fuse-attention",
    "fuse-running-softmax",
    "group-single-rows",
    "recompute-maps",
    "deduplicate-executables",
    "delay-writes",
    "elide-copies",
    "swap-carried",
    "reuse-donated",
)


def overrides_for(flags: Namespace) -> Overrides:
    for name in flags.disable:
        if name not in (*OPTIMISING_PASSES, *OPTIMISATIONS):
            known = f"passes {', '.join(OPTIMISING_PASSES)}; or {', '.join(OPTIMISATIONS)}"
            raise CompileError(f"unknown optimisation {name!a:.80}; choose from the {known}")
    entries = [] if flags.tuning is None else tuning_file.read(flags.tuning)
    return Overrides(entries, flags.disable, flags.tuning)


def enabled(passes: Sequence[Pass], flags: Namespace) -> list[Pass]:
    disabled = [*flags.disable, *["fuse-running-softmax"] * ("fuse-attention" in flags.disable)]
    return [step for step in passes if step.name not in disabled]


@contextmanager
def following_hints(module: ModuleOp) -> Iterator[None]:
    """Around a compile. It warns of each hint that no nest holds by the end."""
    read_hints(module)  # before anything rewrites an op
    given = [(op.where, hint) for op, hint in hinted_ops(module)]
    yield
    kept = {hint for _, hint in hinted_ops(module)} if given else ()
    for where in dict.fromkeys(where for where, hint in given if hint not in kept):
        cause = "the op has no loops of its own, as it was fused, folded away or left to the host"
        warn(f"this op's compilation_info is ignored: {cause}", where)
