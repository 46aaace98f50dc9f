"""Ends an MPI job if this process fails before it joins the others. This module imports little."""

import atexit
import os
import signal
import sys

_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_has_failed = False


def is_launched() -> bool:
    return any(name in os.environ for name in _VARIABLES)


def watch() -> None:
    if is_launched():
        atexit.register(_end_all_on_failure)


def unwatch() -> None:
    """A process that has joined the others tells them itself that it exits."""
    atexit.unregister(_end_all_on_failure)


def note_failure() -> None:
    """Notes an error that is reported, and not raised."""
    global _has_failed
    _has_failed = True


def _end_all_on_failure() -> None:
    """The others would wait for this process in `MPI_Init`. MPICH ends them only for a signal."""
    if _has_failed or hasattr(sys, "last_value"):
        sys.stdout.flush()
        sys.stderr.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
