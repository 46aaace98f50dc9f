"""Defines the errors that refc raises for anything that a user can get wrong."""

import codecs
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Error(Exception):
    """All of refc's errors derive from this.

    `location` is `file:line:column` where there is one.
    """

    def __init__(self, message: str, location: str | None = None) -> None:
        super().__init__(message, location)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


class CompileError(Error):
    """A program is malformed or unsupported, or an option makes no sense."""


class ArtifactError(Error):
    """An artifact is damaged, or cannot run on the chosen device."""


class ArgumentError(Error):
    """A call has arguments of the wrong count, shape or dtype."""


class ExecutionError(Error):
    """A program failed while it ran."""


class CompileWarning(UserWarning):
    """Something that a user asked for has no effect. The program still gives the same results."""

    def __init__(self, message: str, location: str | None = None) -> None:
        super().__init__(f"{location}: {message}" if location else message)
        self.message, self.location = message, location


class FallbackWarning(CompileWarning):
    """refc cannot compile an op of PyTorch's or a program of JAX's, so that framework runs it."""


_given = ContextVar[list[tuple[str, str | None]] | None]("given", default=None)


@contextmanager
def recording_warnings() -> Iterator[list[tuple[str, str | None]]]:
    """Lists the arguments of each `warn` within the block, whether or not Python shows it."""
    token = _given.set(given := list[tuple[str, str | None]]())
    try:
        yield given
    finally:
        _given.reset(token)


def warn(message: str, location: str | None) -> None:
    if (given := _given.get()) is not None:
        given.append((message, location))
    warnings.warn_explicit(CompileWarning(message, location), CompileWarning, "refc", 0, "program")


def failed_assertion(template: str, values: list[int], location: str | None) -> ExecutionError:
    """Fills in `{0}`, `{1}` and so on in `template`. All else in it is plain text."""
    for position, value in enumerate(values):
        template = template.replace(f"{{{position}}}", str(value))
    return ExecutionError(template, location)


def refuse_vmfb(start: bytes, error: type[Error], location: str | None) -> None:
    """Refuses a .vmfb file of IREE's, bare or zipped, given the first 64 bytes of a file."""
    is_zipped = start.startswith(b"PK\x03\x04") and start[30:].startswith(b"module.fb")
    is_bare = b"\0" in start[:8] and not {start[4:8], start[8:12]}.isdisjoint((b"IREE", b"BMOD"))
    if is_zipped or is_bare:
        advice = "it must be recompiled from its MLIR with `refc compile`"
        raise error(f"this is a .vmfb file of IREE's, which refc cannot run; {advice}", location)


def refuse_lfs_pointer(start: bytes, location: str) -> None:
    """Refuses the few lines that a clone without Git LFS has in the place of a large file."""
    if start.removeprefix(codecs.BOM_UTF8).startswith(b"version https://git-lfs"):
        raise CompileError("this is a Git LFS pointer; `git lfs pull` fetches the file", location)
