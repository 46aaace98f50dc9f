"""Writes files whole or not at all, and never over one that the same command reads.

A command runs under `all_or_none`. It names what it reads with `note_read`, and as early as it can
what it will write with `claim`. What it writes waits beside its place until the command succeeds.
"""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from refc.errors import ArgumentError
from refc.files.paths import identity, is_stream
from refc.files.staging import Part, Staging

__all__ = [
    "AnyPath",
    "Read",
    "all_or_none",
    "claim",
    "is_stream",
    "note_read",
    "recording_reads",
    "staged",
    "write_atomically",
]

AnyPath = str | os.PathLike[str]


class _Command:
    def __init__(self) -> None:
        self.process, self.staging = os.getpid(), Staging()
        self.read: dict[Hashable, str] = {}  # This says what each file is to the command.
        self.claimed: dict[Hashable, str] = {}


_command = ContextVar[_Command | None]("command", default=None)


def _current() -> _Command | None:
    """Returns the running command. A forked worker has none, since it would never finish it."""
    command = _command.get()
    return command if command and command.process == os.getpid() else None


@contextmanager
def all_or_none(at_once: bool = False) -> Iterator[None]:
    """Commits the files written within the block at its end, or none if it raises an exception.

    Within another such block, the files wait for the end of that one, unless they are wanted
    `at_once`.
    """
    outer, command = _current(), _Command()
    if outer and not at_once:
        yield
        return
    if outer:
        command.read, command.claimed = outer.read, outer.claimed
    before = _command.set(command)
    try:
        yield
        command.staging.commit()
    finally:
        _command.reset(before)
        command.staging.clear()


def _refusal(written: str, other: str, path: AnyPath) -> ArgumentError:
    cause = f"the {written} would replace the {other}; name another file"
    return ArgumentError(cause, os.fspath(path))


class Read(NamedTuple):
    """A file that was about to be read, what it is to the reader, and its version at that time."""

    path: str
    what: str
    version: tuple[int, ...]

    def is_unchanged(self) -> bool:
        return _version_of(self.path) == self.version


def _version_of(path: AnyPath) -> tuple[int, ...]:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


_reads = ContextVar[list[Read] | None]("reads", default=None)


@contextmanager
def recording_reads() -> Iterator[list[Read]]:
    token = _reads.set(reads := list[Read]())
    try:
        yield reads
    finally:
        _reads.reset(token)


def note_read(path: AnyPath, what: str) -> None:
    if (reads := _reads.get()) is not None:
        reads.append(Read(os.fspath(path), what, _version_of(path)))
    if (command := _current()) and (os.path.isfile(path) or not os.path.exists(path)):
        key = identity(Path(path))
        if command.claimed.get(key, what) != what:
            raise _refusal(command.claimed[key], what, path)
        command.read.setdefault(key, what)


def claim(path: AnyPath, what: str) -> None:
    """Declares an output. A file may be both read and written only as the same thing."""
    if (command := _current()) and not is_stream(Path(path)):
        key = identity(Path(path))
        for uses in (command.read, command.claimed):
            if uses.get(key, what) != what:
                raise _refusal(what, uses[key], path)
        command.claimed[key] = what


def write_atomically(path: Path, *parts: Part, within: Path | None = None) -> None:
    """Writes a file when the command succeeds. Until then it is staged in the folder `within`.

    By default that is the file's own folder. Each staging folder costs an open lock file.
    """
    with all_or_none():
        command = _current()
        assert command
        if command.read and identity(path) not in command.claimed:
            claim(path, "output")
        command.staging.add(path, parts, within)


def staged(path: AnyPath) -> Path:
    """Returns where to read a file that this command may have written."""
    command = _current()
    return command.staging.waiting_for(Path(path)) if command else Path(path)
