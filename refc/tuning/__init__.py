"""The tuner: searches the schedules of a program's costliest dispatches. See `docs/tuning.md`."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from refc.compiler import contents_of, flags_from, read_program
from refc.options import target_for
from refc.runtime.parameters import Sources
from refc.tuning.session import Outcome, Session
from refc.tuning.setting import Setting


def tune(
    program: str | bytes | os.PathLike[str],
    output: str | os.PathLike[str],
    inputs: Sequence[Any] = (),
    *,
    target: str | None = None,
    device: str | None = None,
    function: str | None = None,
    parameters: Sources = None,
    extra_args: Sequence[str] = (),
    seconds: float = 60.0,
    progress: Callable[[str], None] = lambda line: None,
) -> list[Outcome]:
    """Writes the tuning file `output`, or goes on with it, and says what became of each dispatch.

    `program` is as for `compile_str`, or a `Path`. A compile takes the file as `--tuning=FILE`
    among its `extra_args`.
    """
    start, flags = time.monotonic(), flags_from(extra_args)
    if isinstance(program, os.PathLike):
        module = read_program(contents_of(name := os.fspath(program)), name)
    else:
        module = read_program(program, "<string>")
    target = target_for(target or next(iter(flags.target or []), None), device)
    session = Session(Setting(target, device or target, flags, parameters), Path(output), progress)
    return session.tune(module, inputs, function, start, seconds)
