"""Who sets a schedule's choices: a switch, else a tuning entry, else a hint, else the schedule."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.ir import Operation

from refc.cache import digest
from refc.codegen.choices import Choices
from refc.codegen.tuning_file import Entry, Wishes
from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.iree.hints import Hint, hint_of
from refc.errors import warn
from refc.lowering.analysis.grouping import Stage, as_epilogue

# Tile sizes mean little unless a contraction is tiled, and its factors are in the hint's order.
_TILED = {"streamed-columns": 0, "register-tiles": 1, "product": 0}
_SIZES = ("-rows", "-columns", "-depth", "lanes")  # how the names end that are rounded up


def key_of(executable: flow.Executable) -> str:
    """A digest of what it computes, which no name, location or hint changes."""
    numbers: dict[Value, int] = {}
    lines = []
    for op in walk(executable):
        defined = [*op.results, *(argument for block in op.blocks for argument in block.args)]
        for value in defined:
            numbers[value] = len(numbers)
        properties = sorted(f"{k}={v}" for k, v in op.properties.items() if k != "sym_name")
        operands, types = [numbers[x] for x in op.operands], [str(x.type) for x in defined]
        lines.append(f"{op.name} {operands} {properties} {types}")
    return digest(*lines)


def hinted_ops(root: Operation) -> list[tuple[Op, Hint]]:
    return [(op, hint) for op in walk(root) if (hint := hint_of(op)) is not None]


@dataclass
class Overrides:
    """Of one compile. A target here is what a tuning entry names, such as `cpu-avx2-8`."""

    entries: Sequence[Entry] = ()
    disabled: Collection[str] = ()
    filename: str | None = None  # of the entries
    is_quiet: bool = False
    target: str = ""  # the latest to be scheduled
    chosen: dict[str, Choices] = field(default_factory=dict)  # for each of its executables
    _keys: dict[str, set[str]] = field(default_factory=dict)  # of the dispatches, by target

    @contextmanager
    def choices(self, executable: flow.Executable, target: str) -> Iterator[Choices]:
        """For a schedule to make. Afterwards, it warns of what the schedule could not grant."""
        entry, hinted = self._entry(executable, target), hinted_ops(executable)
        if entry and entry.choices is not None:
            choices = Choices(entry.choices, disabled=self.disabled)
            yield choices
            names = (name for name in entry.choices if name not in self.disabled)
            self._refuse(f"the tuning entry for {_named(entry)}", choices, names, self.filename)
        elif hinted:
            (op, hint), *others = hinted
            wishes, implied = _wishes(hint, op, is_cpu := target.startswith("cpu"))
            sizes = [name for name in wishes if name.endswith(_SIZES)]
            choices = Choices(implied | wishes, disabled=self.disabled, at_least=sizes)
            yield choices
            self._refuse("this op's compilation_info", choices, wishes, op.where)
            if is_cpu and hint.threads > 1:
                cause = f"cannot set workgroup-size = {hint.threads}: a CPU has no workgroups"
                self._warn(f"this op's compilation_info {cause}", op.where)
            for other in (other for other, its_hint in others if its_hint != hint):
                cause = f"the op shares a dispatch with the one at {op.where}, whose hint is used"
                self._warn(f"this op's compilation_info is ignored: {cause}", other.where)
        else:
            yield (choices := Choices(disabled=self.disabled))
        self.target, self.chosen[executable.sym_name] = target, choices

    def _entry(self, executable: flow.Executable, target: str) -> Entry | None:
        if not self.entries:
            return None
        self._keys.setdefault(target, set()).add(key := key_of(executable))
        found = (x for x in reversed(self.entries) if (x.target, x.dispatch) == (target, key))
        return next(found, None)

    def _refuse(self, what: str, choices: Choices, names: Iterable[str], where: str | None) -> None:
        if refusals := "; ".join(choices.refusals(names)):
            self._warn(f"{what} cannot set {refusals}", where)

    def report_unused_entries(self) -> None:
        """Once every target is scheduled."""
        foreign = [entry.target for entry in self.entries if entry.target not in self._keys]
        for target in dict.fromkeys(foreign):
            count, here = foreign.count(target), " and ".join(self._keys) or "no kernel"
            entries = "1 tuning entry is" if count == 1 else f"{count} tuning entries are"
            cause = f"made for {target!a:.80}, and this compile is for {here}"
            self._warn(f"{entries} not used: {cause}", self.filename)
        for entry in self.entries:
            if entry.target in self._keys and entry.dispatch not in self._keys[entry.target]:
                cause = "no dispatch of this program computes that"
                self._warn(f"the tuning entry for {_named(entry)} is stale: {cause}", self.filename)

    def _warn(self, message: str, location: str | None) -> None:
        if not self.is_quiet:
            warn(message, location)


def _named(entry: Entry) -> str:
    return f"{entry.description or entry.dispatch!a:.300}"


def _prefix(op: Op) -> str:
    """Nests that share rows each have choices of their own."""
    assert op.parent
    nests = [x for x in ops_of(op.parent) if isinstance(x, linalg.Structured)]
    stages = [Stage(x.nest, tuple(x.results)) for x in nests]
    if not isinstance(op, linalg.Structured) or op not in nests or as_epilogue(stages) is not None:
        return ""
    return f"nest{nests.index(op)}-"


def _wishes(hint: Hint, op: Op, is_cpu: bool) -> tuple[Wishes, Wishes]:
    """What a hint on a nest asks of this kind of target, and what that only implies."""
    is_contraction = isinstance(op, linalg.Generic) and op.nest.factors() is not None
    block = {"block-rows": hint.block_rows, "block-columns": hint.block_columns}
    threads = 0 if is_cpu else hint.threads
    if is_contraction and is_cpu:
        tile = {"tile-rows": hint.tile_rows, "tile-columns": hint.tile_columns}
        wishes = block | tile | {"block-depth": hint.block_depth}
    elif is_contraction:  # a thread's tile follows from the block and the threads
        wishes = block | {"block-depth": hint.block_depth or hint.tile_depth}
    elif is_cpu:
        wishes = {
            "tasks": hint.blocks,
            f"{_prefix(op)}lanes": max(hint.tile_columns, hint.tile_depth),
        }
    else:
        wishes = {
            f"{_prefix(op)}run-length": hint.tile_depth if hint.reduces else hint.tile_columns
        }
        if not threads and (hint.block_rows or hint.block_columns):
            points = (hint.block_rows or 1) * (hint.block_columns or 1)
            threads = points if hint.reduces else points // (hint.tile_columns or 1)
    wishes = {name: x for name, x in (wishes | {"workgroup-size": threads}).items() if x}
    return wishes, _TILED if is_contraction and wishes.keys() - {"workgroup-size"} else {}
