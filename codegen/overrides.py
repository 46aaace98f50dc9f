"""This module lets a user override the choices of a dispatch's schedule.

`--disable` comes first, then an entry of a tuning file, and then a hint in the IR. The schedule
chooses whatever none of them sets, and an override that it cannot grant gives a warning.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.ir import Operation

from refc.cache import digest
from refc.codegen.choices import Choices
from refc.codegen.tuning_file import Entry, Wishes
from refc.dialects import flow, linalg
from refc.dialects.core.op import Op, ops_of, walk
from refc.dialects.iree.hints import Hint, hint_of
from refc.errors import warn
from refc.lowering.analysis.fingerprint import fingerprint
from refc.lowering.target import Target

# Tile sizes mean little unless a contraction is tiled, and its factors are in the hint's order.
_TILED = {"streamed-columns": 0, "register-tiles": 1, "product": 0}
_SIZES = ("-rows", "-columns", "-depth", "lanes")  # Choices whose names end so are rounded up.
# Released tuning files know these ops by other names, and without their groups of operands.
_NAMES_IN_KEYS = {
    "iree_linalg_ext.sort": "linalg_ext.sort",
    "iree_linalg_ext.yield": "linalg.yield",
}


def key_of(executable: flow.Executable) -> str:
    """Returns a dispatch's key in a tuning file. No name, location or hint changes it."""
    lines = []
    for op in fingerprint(executable, ignoring=("sym_name", "kind")):
        properties = sorted(f"{name}={value}" for name, value in op.properties)
        types = [str(type) for type in op.defined_types]
        name = _NAMES_IN_KEYS.get(op.name, op.name)
        if name != op.name:
            properties = [x for x in properties if not x.startswith("operandSegmentSizes")]
        lines.append(f"{name} {list(op.operands)} {properties} {types}")
    return digest(*lines)


def hinted_ops(root: Operation) -> list[tuple[Op, Hint]]:
    return [(op, hint) for op in walk(root) if (hint := hint_of(op)) is not None]


@dataclass
class Overrides:
    """The overrides of one compile. A target is named as in a tuning file, as `cpu-avx2-8` is."""

    entries: Sequence[Entry] = ()
    disabled: Collection[str] = ()
    filename: str | None = None  # The entries were read from this file.
    is_quiet: bool = False
    target: str = ""  # This target was scheduled last.
    chosen: dict[str, Choices] = field(default_factory=dict)  # Its executables got these.
    _keys: dict[str, set[str]] = field(default_factory=dict)  # Each target met these keys.

    @contextmanager
    def choices(
        self, executable: flow.Executable, target: str, machine: Target
    ) -> Iterator[Choices]:
        """Gives the choices for a schedule to make, and then warns of any that it refused."""
        entry, hinted = self._entry(executable, target), hinted_ops(executable)
        if entry and entry.choices is not None:
            choices = Choices(entry.choices, disabled=self.disabled)
            yield choices
            names = (name for name in entry.choices if name not in self.disabled)
            self._refuse(f"the tuning entry for {_named(entry)}", choices, names, self.filename)
        elif hinted:
            (op, hint), *others = hinted
            wishes, implied = _wishes(hint, op, _prefix(op, executable), machine.has_workgroups)
            sizes = [name for name in wishes if name.endswith(_SIZES)]
            choices = Choices(implied | wishes, disabled=self.disabled, at_least=sizes)
            yield choices
            self._refuse("this op's compilation_info", choices, wishes, op.where)
            if not machine.has_workgroups and hint.threads > 1:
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
        """Warns of tuning entries that matched nothing, once every target is scheduled."""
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


def _prefix(op: Op, executable: flow.Executable) -> str:
    """Returns how the choices of the op's nest start. Only a dispatch of several nests has any."""
    nests: list[Op] = [x for x in ops_of(executable.body) if isinstance(x, linalg.Structured)]
    has_several = executable.kind in (flow.DispatchKind.ROWS, flow.DispatchKind.ATTENTION)
    return f"nest{nests.index(op)}-" if has_several and op in nests else ""


def _wishes(hint: Hint, op: Op, prefix: str, has_workgroups: bool) -> tuple[Wishes, Wishes]:
    """Returns the choices that a hint on a nest asks for, and those that it only implies."""
    is_contraction = isinstance(op, linalg.Generic) and op.nest.factors() is not None
    block = {"block-rows": hint.block_rows, "block-columns": hint.block_columns}
    threads = hint.threads if has_workgroups else 0
    if is_contraction and not has_workgroups:
        tile = {"tile-rows": hint.tile_rows, "tile-columns": hint.tile_columns}
        wishes = block | tile | {"block-depth": hint.block_depth}
    elif is_contraction:  # A thread's tile follows from the block and the threads.
        wishes = block | {"block-depth": hint.block_depth or hint.tile_depth}
    elif not has_workgroups:
        wishes = {"tasks": hint.blocks, f"{prefix}lanes": max(hint.tile_columns, hint.tile_depth)}
    else:
        wishes = {f"{prefix}run-length": hint.tile_depth if hint.reduces else hint.tile_columns}
        if not threads and (hint.block_rows or hint.block_columns):
            points = (hint.block_rows or 1) * (hint.block_columns or 1)
            threads = points if hint.reduces else points // (hint.tile_columns or 1)
    wishes = {name: x for name, x in (wishes | {"workgroup-size": threads}).items() if x}
    return wishes, _TILED if is_contraction and wishes.keys() - {"workgroup-size"} else {}
