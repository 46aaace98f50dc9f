"""This module makes the keys of the artifact cache, from all that shapes an artifact.

That is the program, the targets and flags, the tuning file, the processor, the
names of the registered custom calls, refc's own source, and the versions of Python and libraries.
Where it cannot be sure, it gives no key, and the program is compiled.
"""

import hashlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from refc import errors
from refc.abi import processors
from refc.cache import digest
from refc.clock import IMPORTED_AT
from refc.errors import CompileError
from refc.host.calls import registered_names
from refc.options import TARGETS, extra_args_parser, target_named

_LIBRARIES = "numpy", "ml_dtypes", "xdsl", "numba", "llvmlite"
# These flags do nothing but shape the artifact. Any other prints or writes something as it
# compiles, so a compile that is given one takes place.
_SHAPING_FLAGS = {
    *("target", "input_type", "target_triple", "target_cpu", "target_cpu_features", "disable"),
    *("demote_i64_to_i32", "demote_f64_to_f32", "const_eval_budget", "tuning"),
    "round_activations",
}
_CHUNK = 1 << 20  # A string is encoded this many characters at a time, since it may be vast.


def is_enabled() -> bool:
    setting = os.environ.get("REFC_CACHE_ARTIFACTS") or "1"
    if setting not in ("0", "1"):
        raise CompileError(f"REFC_CACHE_ARTIFACTS is 0 or 1, not {setting[:40]!a}")
    return setting == "1"


def digest_of(contents: str | bytes) -> str:
    if isinstance(contents, bytes):
        return f"bytes {hashlib.sha256(contents).hexdigest()}"
    hasher = hashlib.sha256()
    for start in range(0, len(contents), _CHUNK):
        hasher.update(contents[start : start + _CHUNK].encode(errors="surrogatepass"))
    return f"text {hasher.hexdigest()}"


@cache
def version_of(library: str) -> str:
    with suppress(PackageNotFoundError):
        return f"{library} {version(library)}"
    return f"no {library}"


def for_answer(question: str) -> str | None:
    if not (is_enabled() and _is_source_unchanged(len(sys.modules))):
        return None
    return digest(_compiler_digest(), ascii(registered_names()), question)


def for_artifact(program: str, targets: Sequence[str], flags: Namespace) -> str | None:
    given = {name: vars(flags).get(name, default) for name, default in _default_flags().items()}
    unusual = {name for name, default in _default_flags().items() if given[name] != default}
    # Parameters are read as an artifact loads, unless it is a static library.
    if not unusual <= {*_SHAPING_FLAGS, "parameters"}:
        return None
    # The code of a plug-in is not refc's, so no digest covers it.
    if not set(names := list(map(target_named, targets))) <= TARGETS.keys():
        return None
    try:
        tuning = _tuning_digest(flags.tuning) if flags.tuning is not None else ""
    except (OSError, ValueError):
        return None  # The compiler will say what is wrong with the file.
    shaping = sorted((name, given[name]) for name in unusual - {"target", "parameters"})
    return for_answer(ascii([program, names, shaping, tuning, "cpu" in names and _host()]))


def _tuning_digest(path: str) -> str:
    if not os.path.isfile(path):
        raise ValueError("a pipe can be read only once")
    return digest_of(Path(path).read_bytes())


def _host() -> list[object]:
    return [
        processors.host_platform(),
        *processors.host_instruction_sets(),
        *processors.host_extensions(),
    ]


@cache
def _default_flags() -> dict[str, object]:
    return vars(extra_args_parser().parse_args([]))


@cache
def _source_files() -> list[str]:
    """Lists refc's own files. In a checkout, three of its packages stand beside `refc`."""
    home = Path(errors.__file__).parent
    beside = ("dialects", "lowering", "codegen") * (not (home / "dialects").is_dir())

    def files_in(folder: str | Path) -> Iterator[str]:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith((".py", ".toml")):
                yield entry.path
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from files_in(entry.path)

    return [path for top in (home, *map(home.with_name, beside)) for path in files_in(top)]


@cache
def _compiler_digest() -> str:
    hasher = hashlib.sha256()
    for path in _source_files():
        with open(path, "rb", buffering=0) as file:
            hasher.update(os.fsencode(os.path.basename(path)) + b"\0" + file.read() + b"\0")
    return digest(hasher.hexdigest(), sys.version, *map(version_of, _LIBRARIES))


@lru_cache(1)
def _is_source_unchanged(module_count: int) -> bool:
    """Returns whether the code that runs is that on disk, which an upgrade or an edit may replace.

    Only an import brings in new code, so the answer holds until the count of modules changes.
    """
    try:
        _compiler_digest()
        files = _source_files()
        return bool(files) and all(os.stat(path).st_ctime_ns < IMPORTED_AT for path in files)
    except OSError:
        return False
