"""`refc diff --phases` names the step of IREE after which a program means something else."""

import argparse
import os
import shlex
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from refc.cli import engine_flags
from refc.conformance.engines import iree
from refc.conformance.faults.phases import dumps, logs
from refc.conformance.faults.phases.dumps import Dump
from refc.conformance.faults.phases.kernels import first_wrong_kernel
from refc.conformance.faults.phases.peer import Peer
from refc.conformance.faults.phases.search import Search
from refc.conformance.faults.phases.trace import DISPATCHES
from refc.conformance.faults.phases.weights import WITHOUT_WEIGHTS
from refc.dialects.core.op import Op
from refc.dialects.upstream.func import Caller
from refc.errors import ArgumentError, Error

_HOW_RIGHT = {
    "same": "gives the same results as the reference",
    "rounding": "differs from the reference by rounding alone",
    "ill-conditioned": "differs from the reference, but the program is ill-conditioned",
}
_LONGEST_QUOTE = 200  # This many characters of a dump's line are shown.


def run(arguments: argparse.Namespace) -> int:
    flags, (program, function) = _iree_flags(arguments), engine_flags.named_program(arguments)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # IREE gets the user's own text if there is one, so that it takes the path that it did then.
        if not (text := _text_of(Path(arguments.program))):
            text, function = program.text, function if arguments.dumps else "main"
        search, peer = (
            Search(replace(program, is_for_peer=True), function, [], arguments.timeout),
            None,
        )
        if arguments.dumps:
            search.dumps = _given_dumps(Path(arguments.dumps), function)
        if flags is not None:
            peer = stack.enter_context(Peer(flags, text, search))
        if flags is not None and not arguments.dumps:
            kept = _empty_folder(arguments.keep_dumps) if arguments.keep_dumps else folder
            command = iree.compile_command(flags, text)
            if not arguments.keep_dumps and search.weights.has_all_of(text.encode()):
                command.append(WITHOUT_WEIGHTS)
            search.dumps = dumps.write_dumps(command, text, kept, arguments.timeout)
        del text  # It may be most of a large model.
        return _Report(search, peer, not arguments.dumps, f"{folder}{os.sep}").run()


def _iree_flags(arguments: argparse.Namespace) -> list[str] | None:
    """Returns the further flags for `iree-compile`, or None if only given dumps are judged."""
    if arguments.dumps and arguments.keep_dumps:
        raise ArgumentError(
            "--keep-dumps is for the dumps that refc has IREE make, not for --dumps"
        )
    if arguments.dumps and not arguments.engine:
        return None
    arguments.engine = arguments.engine or ["iree"]
    [engine, *others] = engine_flags.engines(arguments)
    first, *flags = shlex.split(engine.name)
    if others or first != "iree":
        raise ArgumentError("--phases judges IREE, so it takes only --engine iree; see --passes")
    return flags


def _text_of(path: Path) -> str | None:
    if path.suffix == ".mlir" and path.is_file():
        with suppress(UnicodeDecodeError):  # It is bytecode, or UTF-16.
            return path.read_text("utf-8-sig")
    return None


def _given_dumps(path: Path, function: str) -> list[Dump]:
    if not path.exists():
        raise ArgumentError("there is no such log or folder", str(path))
    return dumps.in_folder(path) if path.is_dir() else logs.in_log(path, function)


def _empty_folder(name: str) -> Path:
    folder = Path(name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ArgumentError("--keep-dumps needs a folder that is new or empty", name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@dataclass
class _Report:
    search: Search
    peer: Peer | None
    are_own: bool  # The dumps come from the very compile that the peer runs.
    temporary: str  # This folder is left out of places.

    def say(self, line: str) -> None:
        # refc reads an input's `linalg.generic` under a name that no dump has.
        line = line.replace("linalg_ext.generic", "linalg.generic")
        print(line.replace(self.temporary, ""), flush=True)

    def run(self) -> int:
        bad = self.search.first_bad()
        self._list_outcomes(bad)
        if bad is None:
            return self._judge_the_rest()
        outcome = self.search.outcome(bad)
        # A hazard is a fault even if IREE gets away with it, but IREE must share a wrong result.
        if outcome.kind == "wrong" and self.are_own and self.peer and not self.peer.verdict.is_bad:
            self.say(
                f"{self.search.dumps[bad].step} gives other results on refc: {outcome.message}"
            )
            cause = "the dump may count on what MLIR leaves undefined, or refc may misread it"
            self.say(
                f"no phase is blamed, since iree {_HOW_RIGHT[self.peer.verdict.kind]}; {cause}"
            )
            return 0
        self._blame(bad)
        return 1

    def _list_outcomes(self, bad: int | None) -> None:
        """Of many dumps, only the first that cannot be judged for each cause is listed."""
        search, causes = self.search, set[str]()
        for n, (kind, message) in sorted(search.outcomes.items()):
            if bad is not None and n >= bad:
                break
            cause = message.rpartition(": ")[2]
            if kind == "unread" and (search.are_few or cause not in causes):
                self.say(f"after {search.dumps[n].step}, refc cannot judge the IR: {message}")
                causes.add(cause)
            elif kind == "right" and search.are_few:
                self.say(f"after {search.dumps[n].step}, the IR {_HOW_RIGHT[message]}")
        if not search.are_few or (bad is None and len(search.outcomes) < len(search.dumps)):
            unread = sum(x.kind == "unread" for x in search.outcomes.values())
            judged = f"refc has judged {len(search.outcomes) - unread} of {len(search.dumps)} dumps"
            self.say(judged + f", and cannot judge {unread} more" * bool(unread))

    def _blame(self, bad: int) -> None:
        search = self.search
        dump, right = search.dumps[bad], search.last_right(bad)
        unread = search.dumps[0 if right is None else right + 1 : bad]
        if unread:
            since = f"{unread[0].step}, or a later one up to {dump.step},"
            self.say(f"{since} makes the program mean something else; refc cannot tell which")
        else:
            self.say(f"{dump.step} is the first after which the program means something else")
        kind, message = search.outcome(bad)
        self.say(f"  {dump.place}: {message}" if kind == "wrong" else f"  {message}")
        for holder, op in search.culprits(bad):
            role = "fails" if kind == "fails" else "is the first that strays"
            self._show(
                holder, op, role if holder is dump else f"holds the fault after {holder.step}"
            )

    def _show(self, dump: Dump, op: Op, role: str) -> None:
        name = op.name
        if isinstance(op, DISPATCHES):
            name = (
                f"the dispatch @{_entry_point(op)}" if isinstance(op, Caller) else "this dispatch"
            )
        self.say(dump.located(f"{op.where}: {name} {role}"))
        if (line := dump.line_of(op)) is not None:
            quoted = dump.contents().split(b"\n", line + 1)[line].decode(errors="replace").strip()
            self.say(f"  {quoted[:_LONGEST_QUOTE]}" + "..." * (len(quoted) > _LONGEST_QUOTE))

    def _judge_the_rest(self) -> int:
        """Reports on a program of which no dump is wrong."""
        search, right = self.search, self.search.last_right(len(self.search.dumps))
        if not self.peer:
            if right is None:
                raise Error("none of these dumps can be judged")
            self.say(f"no dump that refc has judged is wrong, up to {search.dumps[right].step}")
            return 0
        verdict = self.peer.verdict
        if not verdict.is_bad:
            self.say(f"iree {_HOW_RIGHT[verdict.kind]}")
            return 0
        self.say(
            f"iree {'fails' if verdict.kind == 'failure' else 'is at fault'}: {verdict.message}"
        )
        if right is None:
            return 1
        dump, how = search.dumps[right], search.outcome(right).message
        if not self.are_own or how == "ill-conditioned":
            self.say(f"no dump that refc has judged is wrong, up to {dump.step}")
        elif dumps.phase_of(dump.path) != "stream":
            self.say(f"the IR is right after {dump.step}, so the cause lies in a later phase")
        elif verdict.kind == "failure":
            self.say(
                "the IR is right after stream, so the cause lies in code generation or the runtime"
            )
        else:
            self.say("the IR is right after stream, so code generation is to blame")
            self._name_kernel(self.peer)
        return 1

    def _name_kernel(self, peer: Peer) -> None:
        [flow] = (x for x in self.search.dumps if dumps.phase_of(x.path) == "flow")
        try:
            found = first_wrong_kernel(self.search, flow, peer.run_flow)
        except Error as error:
            return self.say(f"refc cannot try its dispatches one by one: {error}")
        if not found:
            return self.say("no dispatch outside loops and branches is wrong by itself")
        self._show(flow, found[0], "is compiled wrongly")
        return self.say(f"  {found[1].message}")


def _entry_point(op: Caller) -> str:
    return str(getattr(op.function, "export", op.callee))
