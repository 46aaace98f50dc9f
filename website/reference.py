"""Generates the reference pages: one for each dialect, one for lowerings and one for passes."""

import inspect
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import dedent, indent
from typing import Any

from refc.dialects.core.op import Op, Operands, Option, Property
from refc.lowering.linalg.builder import Lowering
from refc.lowering.pipeline import PIPELINE
from website.constraints import constraints, watching
from website.entries import ROOT, entries, ops
from website.examples import Example
from website.stages import (
    Change,
    change_by_lowering,
    change_by_pass,
    first_holding,
    lowering_of,
    lowerings,
)

FOLDER = "spec/reference"
OVERVIEW = ROOT / "spec/ops/README.md"


def pages() -> dict[str, str]:
    """Returns each page's Markdown, by its path."""
    made = {"passes": _passes(), "lowerings": _lowerings()}
    for dialect, summary in dialects().items():
        names = sorted(name for name, op in ops().items() if op.dialect_name() == dialect)
        names.sort(key=lambda name: name.startswith("@"))
        sections = (part for name in names for part in section(name))
        made[dialect] = [f"# {dialect}", summary, *sections]
    return {f"{FOLDER}/{name}.md": "\n\n".join(parts) + "\n" for name, parts in made.items()}


def overview() -> str:
    """Returns the written overview, with links added to its table of dialects."""
    pattern = rf"^\| `({'|'.join(dialects())})` "
    return re.sub(pattern, r"| [`\1`](../reference/\1.md) ", OVERVIEW.read_text(), flags=re.M)


def dialects() -> dict[str, str]:
    """Returns the summary of each dialect, from the overview's table."""
    table = OVERVIEW.read_text().partition("| Dialect |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", table, re.M)
    return dict(rows)


def _anchor(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name).strip("-")


def _link(name: str) -> str:
    return f"[`{name}`]({ops()[name].dialect_name()}.md#{_anchor(name)})"


def _source_link(function: Any) -> str:
    file = Path(inspect.unwrap(function).__code__.co_filename)
    path = file.resolve().relative_to(ROOT.resolve()).as_posix()
    return f"`{function.__qualname__.partition('.<')[0]}` in [{path}](../../{path})"


def _code(text: str, language: str = "mlir") -> str:
    return f"```{language}\n{text.strip()}\n```"


def _tab(title: str, content: str) -> str:
    return f'=== "{title}"\n\n{indent(content, "    ")}'


def _prose(docstring: str | None) -> str:
    """Escapes a docstring, whose formulas, such as `a * b[i][j]`, are not Markdown."""
    parts = inspect.cleandoc(docstring or "").split("`")
    parts[::2] = [re.sub(r"([*_\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


# Ops


def section(name: str) -> Iterator[str]:
    """Yields the paragraphs about one op."""
    op, entry = ops()[name], entries()[name]
    with watching(op) as met:
        made = first_holding(name)
    yield f"## {name} {{#{_anchor(name)}}}"
    yield entry.meaning
    yield _fields(op)
    if required := constraints(met):
        yield "**Constraints**"
        yield "\n".join(f"- {constraint}" for constraint in required)
    yield "**Example**"
    if made is None:
        yield _code(_shown(entry.example))
    else:
        step, text = made
        yield _tab(f"After {step}" if step else "As read", _code(_shown(entry.example, text)))
        yield _tab("Source", _code(_shown(entry.example)))
    yield " ".join(_further(op))


def _fields(op: type[Op]) -> str:
    def attribute(field: Property[Any]) -> str:
        is_needed = field.default is None and not isinstance(field, Option)
        return f"`{field.key}` ({field.kind.description}{'' if is_needed else ', optional'})"

    groups = {
        "Operands": [f"`{x.name}`" + "…" * isinstance(x, Operands) for x in op.operand_fields],
        "Attributes": list(map(attribute, op.property_fields)),
        "Regions": [f"`{body.name}`" for body in op.body_fields],
    }
    if targets := getattr(op, "targets", ()):
        groups = {"Targets": [f"`@{target}`" for target in targets]}
    return "<br>\n".join(f"**{title}:** {', '.join(x)}" for title, x in groups.items() if x)


def _shown(example: Example, code: str | None = None) -> str:
    lines = [f"// Each value has a row for each of {example.ranks} ranks."] * (example.ranks > 1)
    lines += [f"// {value}" for value in (*example.parameters, *example.arguments)]
    lines.append(_unwrapped(code or example.code))
    lines += [f"// {'gives ' if code else ''}{value}" for value in example.results]
    if example.failure:
        lines.append(f"// fails with: {example.failure}")
    return "\n".join(lines)


def _unwrapped(text: str) -> str:
    """Strips the module around the IR, if it has no attribute but the last pass."""
    module = r'builtin\.module (attributes \{refc\.last_pass = "[\w-]+"\} )?\{\n(.*)\}\n'
    match = re.fullmatch(module, text, re.S)
    return dedent(match[2] if match else text).rstrip()


def _further(op: type[Op]) -> Iterator[str]:
    methods = (getattr(op, name, None) for name in ("formula", "evaluate"))
    if meaning := next((x for x in methods if x and x is not Op.evaluate), None):
        yield f"Its meaning as code is {_source_link(meaning)}."
    if lowering := lowering_of(op):
        yield f"It is lowered by [`{_title(lowering)}`](lowerings.md#{_anchor(_title(lowering))})."


# Lowerings and passes


def _title(lowering: Lowering[Any]) -> str:
    file = lowering.__module__.removeprefix("refc.lowering.linalg.ops.")
    return f"{file}.{lowering.__name__.rstrip('_')}"


def _tabs(change: Change, *more: str) -> Sequence[str]:
    before, after = _code(_unwrapped(change.before)), _code(_unwrapped(change.after))
    return [_tab("Before", before), _tab("After", after), *more]


def _lowerings() -> list[str]:
    parts = [
        "# Lowerings",
        "`convert-to-linalg` applies one of these rules to each op, and gives the "
        "[linalg level](../pipeline.md#the-linalg-level). In a rule, `i` is the index of an "
        "element, with a number for each dimension.",
    ]
    for lowering in lowerings():
        names = sorted(name for name, op in ops().items() if lowering_of(op) is lowering)
        source = f"{_code(inspect.getsource(lowering), 'python')}\n\n{_source_link(lowering)}"
        parts += [
            f"## {_title(lowering)} {{#{_anchor(_title(lowering))}}}",
            f"**Ops:** {', '.join(map(_link, names or ['stablehlo.custom_call']))}",
            f"**Rule:** {_prose(lowering.__doc__)}",
            *_tabs(change_by_lowering(lowering), _tab("Code", source)),
        ]
    return parts


def _without_shared_executables(change: Change) -> Change:
    executable = re.compile(r"^  flow\.executable .*?^  \}\n", re.M | re.S)
    if executable.findall(change.before) != executable.findall(change.after):
        return change
    return Change(change.example, *(executable.sub("", text) for text in change[1:]))


def _passes() -> list[str]:
    parts = [
        "# Passes",
        "These are the passes of [the pipeline](../pipeline.md), in order. The listings leave out "
        "the executables of a pass that changes none.",
    ]
    for phase, steps in groupby(
        (x for x in PIPELINE if x.name in entries()), lambda step: step.phase
    ):
        parts.append(f"## The {phase} phase")
        for step in steps:
            change = _without_shared_executables(change_by_pass(step))
            parts += [
                f"### {step.name}",
                f"**Rule:** {_prose(step.function.__doc__)}",
                f"**In the example:** {entries()[step.name].meaning}",
                *_tabs(change, _tab("Source", _code(_shown(change.example)))),
                f"Its code is {_source_link(step.function)}.",
            ]
    return parts
