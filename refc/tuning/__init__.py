"""The tuner searches for faster schedules for the costliest dispatches of a program.

`session` profiles the program and shares the time among its dispatches. `isolating` cuts one
dispatch out as a program of its own, `search` compiles it with other choices, and `racing` decides
whether such a candidate is faster. See `docs/tuning.md`.
"""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from refc.compiler import flags_from
from refc.inputs import contents_of, read_program
from refc.options import target_for
from refc.runtime.parameters import Sources
from refc.tuning.search import Setting
from refc.tuning.session import Outcome, Session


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
    """Writes or extends the tuning file `output`, and returns the outcome for each dispatch.

    `program` is text or bytecode, as `compile_str` takes it, or a `Path`. To use the result, pass
    `--tuning=FILE` in the `extra_args` of a compile.
    """
    start, flags = time.monotonic(), flags_from(extra_args)
    if isinstance(program, os.PathLike):
        module = read_program(contents_of(name := os.fspath(program)), name)
    else:
        module = read_program(program, "<string>")
    target = target_for(target or next(iter(flags.target or []), None), device)
    session = Session(Setting(target, device or target, flags, parameters), Path(output), progress)
    return session.tune(module, inputs, function, start, seconds)
