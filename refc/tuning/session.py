"""Runs the tuner: shares its time among the dispatches, and keeps the tuning file up to date."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from refc.codegen import tuning_file
from refc.codegen.overrides import hinted_ops, key_of
from refc.codegen.tuning_file import Entry, Wishes
from refc.compiler import compile_module
from refc.compiler.switches import overrides_for
from refc.dialects import flow
from refc.errors import CompileError
from refc.host.comparison import is_inexact
from refc.profiling.timing import Call, Inputs, Timed
from refc.tuning.isolating import isolate
from refc.tuning.racing import in_turns
from refc.tuning.search import Search, Setting, spelled

_LEAST_SHARE = 0.01  # A dispatch is searched only if it takes this share of a call's time.
_PROFILE_SECONDS = 0.2  # The whole program is profiled for this long at the start.
# This is added to each job's time, so that the first few candidates do not decide its rank.
_SMOOTHING_SECONDS = 2
# These bound the turns in which the whole program is timed at the end.
_FEWEST_TURNS, _MOST_TURNS = 3, 21


class Outcome(NamedTuple):
    name: str
    location: str | None
    share_of_time: float  # This is the dispatch's share of a call before this run of the tuner.
    tried: int  # This counts the candidates of all runs of the tuner.
    choices: Wishes | None  # This is None if no candidate has won.
    speedup: float  # This is the dispatch's speedup over all sessions.

    def __str__(self) -> str:
        found = "nothing was faster" if self.tried else "left as it is"
        if self.choices is not None:
            found = f"{self.speedup:.2f} times as fast with {spelled(self.choices)}"
        place = f"{self.name} at {self.location}, {self.share_of_time:.0%} of the time"
        return f"{place}, {self.tried} tried: {found}"


@dataclass
class _Job:
    executable: flow.Executable
    names: list[str]  # These name the executable, and those that differ from it only in a hint.
    share: float  # This is their share of a call's time before this run of the tuner.
    entry: Entry
    before: Entry
    search: Search | None = None
    spent: float = 0.0

    @property
    def has_changed(self) -> bool:
        return self.entry.choices != self.before.choices

    @property
    def urgency(self) -> tuple[bool, float]:
        """Ranks the job, so that time is spent on each dispatch in proportion to its cost.

        A dispatch with a hint comes first, until its hint has raced refc's own schedule.
        """
        is_unchallenged = not self.entry.tried and bool(hinted_ops(self.executable))
        share = self.share * self.before.speedup / self.entry.speedup
        return is_unchallenged, share / (self.spent + _SMOOTHING_SECONDS)


class Session:
    def __init__(self, setting: Setting, output: Path, show: Callable[[str], None]) -> None:
        if setting.target == "reference":
            raise CompileError("reference has no schedules to tune; choose a compiled target")
        if setting.flags.compile_to:
            raise CompileError("tuning runs the program, so it cannot stop at --compile-to")
        self._setting, self._output, self._show_line = setting, output, show
        self._overrides = overrides_for(setting.flags)
        entries = list(self._overrides.entries)
        if output.exists():
            entries += tuning_file.read(output)
            self._overrides.filename = str(output)
        self._entries = list({(entry.target, entry.dispatch): entry for entry in entries}.values())
        self._overrides.entries = self._entries

    def tune(
        self, module: ModuleOp, inputs: Inputs, function: str | None, start: float, seconds: float
    ) -> list[Outcome]:
        """Tunes for `seconds`, counted from `start`, which is a value of `time.monotonic`."""
        self._start, self._seconds, setting = start, seconds, self._setting
        self._show("compiling")
        artifact = compile_module(module, [setting.target], setting.flags, self._overrides)
        program = Timed(artifact, inputs, function, setting.device, setting.parameters)
        del artifact
        self._save()  # Saving now reveals an unwritable path before any time is spent.
        if program.has_made_up_inputs and not all(is_inexact(x.dtype) for x in program.inputs):
            self._show("integer arguments are zero; if they are indices, give real ones as inputs")
        first = program.call()
        jobs = self._jobs(module, program)
        # Confirming the changes takes another compile and some calls, so time is kept for it.
        reserve = min(self._elapsed / 2 + 2 * _MOST_TURNS * first.seconds, seconds / 4)

        def has_time() -> bool:
            must_confirm = any(job.has_changed for job in jobs)
            return self._elapsed < (seconds - reserve if must_confirm else seconds)

        waiting = list(jobs)
        while waiting and has_time():
            job = max(waiting, key=lambda job: job.urgency)
            if not self._advance(job, module, program, has_time):
                waiting.remove(job)
        if changed := [job for job in jobs if job.has_changed]:
            self._confirm(changed, module, program)
        self._show("the time is spent; run again to go on" if waiting else "nothing is left to try")
        return list(map(_outcome, jobs))

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def _show(self, line: str) -> None:
        self._show_line(f"{self._elapsed:.0f} of {self._seconds:g} s: {line}")

    def _save(self) -> None:
        tuning_file.write(self._output, self._entries)

    def _jobs(self, module: ModuleOp, program: Timed) -> list[_Job]:
        """Profiles the program, and returns a job for each costly dispatch, the costliest first."""
        calls = list(map(_seconds_by_name, program.calls(_PROFILE_SECONDS, 1)))
        times = {name: statistics.median(x[name] for x in calls) for name in calls[0]}
        executables = {op.sym_name: op for op in module.ops if isinstance(op, flow.Executable)}
        gpu, jobs = program.binding.default.gpu, dict[str, _Job]()
        for name in sorted(executables.keys() & times, key=lambda name: -times[name]):
            if (key := key_of(executable := executables[name])) not in jobs:
                entry = self._entry_for(executable, key, gpu.name if gpu else "cpu")
                jobs[key] = _Job(executable, [], 0, entry, replace(entry))
            jobs[key].names.append(name)
            jobs[key].share += times[name] / sum(times.values())
        return [job for job in jobs.values() if job.share >= _LEAST_SHARE]

    def _entry_for(self, executable: flow.Executable, key: str, device: str) -> Entry:
        target = self._overrides.target
        known = (x for x in self._entries if (x.target, x.dispatch) == (target, key))
        entry = next(known, None) or Entry(target, key)
        if entry.device != device:  # A candidate that lost on another device may win on this one.
            entry.device, entry.tried = device, []
        results = ", ".join(map(str, executable.outputs))
        entry.description = f"{executable.sym_name} at {executable.where}, giving {results}"
        return entry

    def _advance(
        self, job: _Job, module: ModuleOp, program: Timed, has_time: Callable[[], bool]
    ) -> bool:
        """Tries the job's next candidate, and returns whether there was one."""
        executable, began = job.executable, self._elapsed
        if job.search is None:
            if (isolated := isolate(module, executable, program)) is None:
                return False
            job.search = Search(self._setting, isolated, job.entry, executable.where)
            if job.entry not in self._entries:
                self._entries.append(job.entry)
        outcome = job.search.step(has_time)
        self._save()
        job.spent += self._elapsed - began
        if outcome is None:
            job.search = None  # This frees the search's buffers.
            return False
        self._show(f"{executable.sym_name}: {outcome}")
        return True

    def _confirm(self, changed: list[_Job], module: ModuleOp, program: Timed) -> None:
        """Times the whole program with the changes, and undoes each one that is no faster there.

        An isolated dispatch finds its data in the caches, so it may favour another schedule.
        """
        self._show("checking the changes in the whole program")
        scheduled = self._setting.schedule(module, self._entries)
        tuned = self._setting.load(scheduled, program.inputs, program.function.name)
        tuned.call()
        turns = []
        for pair in in_turns(program.call, tuned.call):
            turns.append(tuple(map(_seconds_by_name, pair)))
            is_late = self._elapsed > self._seconds
            if len(turns) >= (_FEWEST_TURNS if is_late else _MOST_TURNS):
                break
        for job in changed:
            times = ([sum(each[name] for name in job.names) for each in turn] for turn in turns)
            speedup = statistics.median([old / new for old, new in times if new] or [0])
            if speedup > 1:
                job.entry.speedup = round(job.before.speedup * speedup, 3)
            else:
                job.entry.choices, job.entry.speedup = job.before.choices, job.before.speedup
                self._show(f"{job.executable.sym_name}: no faster there, so its change is undone")
        self._save()


def _seconds_by_name(call: Call) -> defaultdict[str, float]:
    seconds = defaultdict[str, float](float)
    for run in call.runs:
        seconds[run.name] += run.seconds
    return seconds


def _outcome(job: _Job) -> Outcome:
    executable, entry = job.executable, job.entry
    found = len(entry.tried), entry.choices, entry.speedup
    return Outcome(executable.sym_name, executable.where, job.share, *found)
