"""This module finds the instruction set for LLVM's spelling of a triple, a CPU and its features.

It takes the best set that such a processor is sure to run.
"""

import re

from refc.abi.processors import (
    INSTRUCTION_SETS,
    Platform,
    Processor,
    host_extensions,
    host_instruction_sets,
    host_platform,
)
from refc.errors import CompileError

_CPUS = {
    "avx512": "x86-64-v4|znver[4-9]|skx|skylake.avx512|(cascade|cooper|cannon|rocket|tiger)lake"
    "|icelake.(client|server)|(sapphire|emerald|granite|diamond)rapids(.d)?",
    "avx2": "x86-64-v3|znver[1-3]|bdver4|core-avx2|(has|broad)well|skylake|knl|knm|gracemont"
    "|(alder|raptor|meteor|arrow|lunar|panther|wildcat|nova)lake(.s)?"
    "|(sierra|clearwater)forest|grandridge",
    "sse2": "x86-64(-v2)?|k8|opteron|athlon64|amdfam10|barcelona|b[dt]ver[1-3]|nocona|core2|penryn"
    "|nehalem|corei7(-avx)?|core-avx-i|westmere|(sandy|ivy)bridge"
    "|atom|bonnell|slm|(silver|gold|tre)mont(.plus)?",
    "neon": "(cortex|neoverse|apple|exynos|oryon)-[a-z0-9-]+|(ampere|thunderx)[a-z0-9]*"
    "|cyclone|a64fx|carmel|cobalt-100|falkor|grace|kryo|saphira|tsv110",
}
_RAPIDS = "(sapphire|emerald|granite|diamond)rapids(.d)?"
_CPUS_WITH = {
    "avx512vnni": f"znver[4-9]|(cascade|cooper|rocket|tiger)lake|icelake.(client|server)|{_RAPIDS}",
    "avx512bf16": f"znver[4-9]|cooperlake|{_RAPIDS}",
    "avxvnni": f"znver[5-9]|gracemont|(alder|raptor|meteor|arrow|lunar|panther)lake(.s)?|{_RAPIDS}"
    "|(sierra|clearwater)forest|grandridge",
    "dotprod": "neoverse-[env].*|cortex-(a55|a7[5-8]|a[57][1-9][0-9]|x[0-9]+)"
    "|apple-(m[0-9]|a1[3-9])|ampere1.*|oryon-1|grace|cobalt-100",
    "bf16": "neoverse-(v[1-9]|n[2-9])|apple-(m[2-9]|a1[5-9])|ampere1.*|oryon-1|grace|cobalt-100",
}
# Each of x86's vector extensions implies those before it.
_X86_EXTENSIONS = ("sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "avx512f")
# Every processor that has these has the rest of the set too.
_DEFINING_FEATURES = {
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma"},
}
_ESSENTIAL = {"x86_64": {"sse", "sse2"}, "aarch64": {"neon", "fp-armv8"}}


def resolve_processor(
    triple: str | None = None, cpu: str | None = None, features: str | None = None
) -> Processor:
    """Returns the processor that these describe. On another platform, `host` is the baseline."""
    named = _instruction_set_of(cpu) if cpu and cpu not in ("host", "generic") else None
    platform = Platform.of(triple) if triple else host_platform()
    if named and not triple:
        platform = platform._replace(architecture=INSTRUCTION_SETS[named].architecture)
    candidates = [n for n, x in INSTRUCTION_SETS.items() if x.architecture == platform.architecture]
    if not candidates:
        raise CompileError("the cpu target needs x86-64 or AArch64; try the reference target")
    if named and named not in candidates:
        raise CompileError(f"'{cpu}' is not a processor of {triple}")

    requested = {} if features == "host" else _parse_features(features or "")
    is_like_host = cpu == "host" or features == "host" or not (cpu or any(requested.values()))
    start = host_instruction_sets() if is_like_host and platform == host_platform() else []
    name = _with_features(named or (start or candidates[-1:])[0], requested, candidates)
    present = host_extensions() if start else _extensions_of(cpu or "")
    extensions = tuple(
        x for x in INSTRUCTION_SETS[name].extensions if requested.get(x, x in present)
    )
    is_elsewhere = bool(triple) or name not in host_instruction_sets()
    return Processor(name, platform.system, is_elsewhere, extensions=extensions)


def _extensions_of(cpu: str) -> list[str]:
    return [name for name, pattern in _CPUS_WITH.items() if re.fullmatch(pattern, cpu)]


def _instruction_set_of(cpu: str) -> str:
    for name, pattern in _CPUS.items():
        if cpu == name or re.fullmatch(pattern, cpu):
            return name
    known = ", ".join(INSTRUCTION_SETS)
    raise CompileError(f"unknown cpu {cpu[:80]!r}; choose from host, generic, {known}")


def _parse_features(features: str) -> dict[str, bool]:
    """Returns whether each feature is on. If one is named twice, the later mention wins."""
    items = features.replace(",", " ").split()
    for item in items:
        if not re.fullmatch(r"[+-][\w.-]+", item):
            raise CompileError(f"a cpu feature is written as +avx2 or -avx2, not as {item[:80]!r}")
    return {item[1:]: item[0] == "+" for item in items}


def _with_features(start: str, requested: dict[str, bool], candidates: list[str]) -> str:
    """Returns the best instruction set once features are switched. Unused ones change nothing."""
    facts = INSTRUCTION_SETS[start]
    present = {*facts.features, *(name for name, is_on in requested.items() if is_on)}
    if any(name.startswith("avx512") for name in present):
        present |= {"avx512f", "avx2", "fma"}
    absent = {name for name, is_on in requested.items() if not is_on}
    if lacking := absent & _ESSENTIAL[facts.architecture]:
        raise CompileError(f"the cpu target cannot do without {min(lacking)}")
    for step, name in enumerate(_X86_EXTENSIONS):
        if name in absent:
            absent.update(_X86_EXTENSIONS[step:])
    return next(
        name
        for name in candidates
        if _DEFINING_FEATURES.get(name, set()) <= present
        and absent.isdisjoint(INSTRUCTION_SETS[name].features)
    )
