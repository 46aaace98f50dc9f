"""This module tells the user of each `compilation_info` hint that lowering has lost."""

from xdsl.dialects.builtin import ModuleOp

from refc.codegen.overrides import hinted_ops
from refc.compiler.steps import Watcher
from refc.dialects.iree.hints import Hint
from refc.errors import warn
from refc.lowering.pipeline import Pass


class HintTracker(Watcher):
    """Notes the hints of `module` once they are read, before any pass rewrites their ops."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._given: list[tuple[str | None, Hint]] = []

    def after(self, one: Pass) -> None:
        if one.name == "read-hints":
            self._given = [(op.where, hint) for op, hint in hinted_ops(self._module)]

    def warn_of_lost_hints(self, lowered: set[ModuleOp]) -> None:
        """Warns of each hint that no loop nest holds, in any of the lowered modules."""
        if not self._given:
            return
        kept = {hint for module in lowered for _, hint in hinted_ops(module)}
        for where in dict.fromkeys(where for where, hint in self._given if hint not in kept):
            cause = (
                "the op has no loops of its own, as it was fused, folded away or left to the host"
            )
            warn(f"this op's compilation_info is ignored: {cause}", where)
