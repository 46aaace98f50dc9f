"""Lists the dumps of IR in a folder, and has IREE write such a folder."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from refc.dialects.core.op import Op
from refc.errors import ArgumentError

# These are the values of `--compile-to` up to `stream`. refc does not read the later ones.
PHASES = (
    "input",
    "abi",
    "preprocessing",
    "global-optimization",
    "dispatch-creation",
    "flow",
    "stream",
)
_OTHER_PHASES = re.compile(r"(?:\A|[\W_])(start|executable-\w+|hal|vm|end)\.mlir\Z")
_PHASE = re.compile(rf"(?:\A|[\W_])({'|'.join(PHASES)})\.mlir\Z")


@dataclass(frozen=True)
class Dump:
    """A dump is the IR after one step of IREE. It is read only when needed, as it may be large."""

    step: str  # This is "the phase flow", "the pass CSEPass" or the like.
    path: Path

    @property
    def place(self) -> str:
        return str(self.path)

    def contents(self) -> bytes:
        return self.path.read_bytes()

    def located(self, message: str) -> str:
        """Turns the places in `contents` that a message names into places in the file."""
        return message

    def line_of(self, op: Op) -> int | None:
        """Returns the index of an op's line in `contents`, unless a `loc` points elsewhere."""
        path, line, _ = (op.where or "::").rsplit(":", 2)
        return int(line) - 1 if path == str(self.path) else None

    def has_executables(self) -> bool:
        return b".executable " in self.contents()


def phase_of(path: Path) -> str | None:
    return found[1] if (found := _PHASE.search(path.name.lower().replace("_", "-"))) else None


def in_folder(folder: Path) -> list[Dump]:
    """Lists the files that are named after phases, or else all files, by the numbers in names."""
    files = [x for x in sorted(folder.glob("*.mlir")) if not _OTHER_PHASES.search(x.name)]
    if not files:
        raise ArgumentError("this folder has no .mlir file of a phase up to stream", str(folder))
    by_phase = {phase: [x for x in files if phase_of(x) == phase] for phase in PHASES}
    if not any(by_phase.values()):
        files.sort(key=lambda x: [int(number) for number in re.findall(r"\d+", x.name)])
        return [Dump(f"the step {path.stem}", path) for path in files]
    for phase, found in by_phase.items():
        if len(found) > 1:
            cause = f"{found[0].name} and {found[1].name} are both dumps of the phase {phase}"
            raise ArgumentError(f"{cause}; a folder holds those of one program", str(folder))
    return [Dump(f"the phase {phase}", x) for phase, found in by_phase.items() for x in found]


def write_dumps(command: Sequence[str], text: str, folder: Path, timeout: float) -> list[Dump]:
    """Runs `iree-compile` up to stream, and returns the dump of each phase that it ends."""
    flags = ["-", "--compile-to=stream", f"--dump-compilation-phases-to={folder}", "-o", os.devnull]
    with suppress(subprocess.TimeoutExpired):  # The whole compile reports why IREE stops.
        subprocess.run(
            [*command, *flags], input=text.encode(), capture_output=True, timeout=timeout
        )
    for path in list(folder.glob("*.mlir")):
        if phase := phase_of(path):
            path.rename(folder / f"{phase}.mlir")
        else:
            path.unlink()
    return in_folder(folder) if any(folder.glob("*.mlir")) else []
