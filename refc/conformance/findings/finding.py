"""Defines a finding, and the name that it shares with other findings of the same fault."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from refc.conformance.faults.program import Program, is_tensor
from refc.conformance.faults.verdict import Verdict, symptom_of
from refc.conformance.programs import is_inexact_op
from refc.dialects.core.op import Op, walk
from refc.dialects.core.types import element_of

# These ops mostly feed a fault, and so do not tell one from another.
_FILLERS = re.compile(r".*\.(constant|return|yield|get_dimension_size)")
_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}
# A message without a cause says too little to group by.
_VAGUE = re.compile(r"crashed: [\w ]*$|timed out|gives \(")
_MOST_NAMED = 3  # A name lists at most this many ops.


class Finding(NamedTuple):
    engine: str
    program: Program
    verdict: Verdict

    @property
    def ops(self) -> list[str]:
        """Returns the names of the ops that take part, the last first."""
        ops = [op for op in self.program.ops if not _FILLERS.fullmatch(op.name)] or self.program.ops
        return list(dict.fromkeys(op.name for op in reversed(ops)))

    @property
    def has_cause(self) -> bool:
        """Returns whether the engine's message tells this fault from others, with no reducing."""
        return self.verdict.kind == "failure" and not _VAGUE.search(self.verdict.message)

    @property
    def name(self) -> str:
        """Returns a name for a folder, which is the same for each finding of this fault.

        A refusal is known by its message. A wrong result or a crash is known by the ops of the
        reduced program, and by the kind of number that the last one computes.
        """
        engine = _slug(self.engine.split()[0].rpartition("/")[2])
        if self.has_cause:
            return f"{engine}-fails-{_digest(self.engine, symptom_of(self.verdict))}"
        ops = [_slug(name.partition(".")[2]) for name in self.ops]
        what = "wrong" if self.verdict.kind == "fault" else "fails"
        kind = _kind_of(self.program.ops[-1]) if self.program.ops and what == "wrong" else []
        key = symptom_of(self.verdict), *sorted(ops), *kind
        return "-".join([engine, what, *ops[:_MOST_NAMED], *kind[:1], _digest(self.engine, *key)])


def _kind_of(op: Op) -> Sequence[str]:
    """Returns the kind of the op's first result, and then the ops of a reducer's body.

    An op that only moves elements treats all kinds alike, so it gets nothing.
    """
    if not (op.is_elementwise or op.regions or is_inexact_op(op)):
        return []
    kinds = [_KINDS.get(element_of(x).kind, "") for x in op.results if is_tensor(x)]
    inner = {x.name for x in walk(op)[1:] if not _FILLERS.fullmatch(x.name)}
    return [*kinds[:1], *sorted(inner)]


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", text)[:40]


def _digest(*parts: str) -> str:
    return f"{zlib.crc32(repr(parts).encode(errors='replace')):08x}"[:6]
