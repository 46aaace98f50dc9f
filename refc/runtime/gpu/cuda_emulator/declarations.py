"""This module rewrites `__shared__` declarations to name bytes of the emulator's window."""

import re

_RESERVED_BYTES = 1024  # A card keeps these for itself, at the start of shared memory.
_DECLARATION = re.compile(
    r"(?P<before>(?:(?:extern|static|__align__\(\d+\)) +)*)__shared__ +"
    r"(?P<after>__align__\(\d+\) +)?"
    r"(?P<type>[\w ]+?) +(?P<name>\w+) *(?P<sizes>(?:\[[^]\n]*\])*) *;"
)


def _alignment(declaration: re.Match[str]) -> int:
    asked = re.search(r"\d+", declaration["before"] + (declaration["after"] or ""))
    return int(asked[0]) if asked else 1


def in_window(source: str) -> tuple[str, int]:
    """Returns the new source, and the offset of its dynamic shared memory."""
    declarations = list(_DECLARATION.finditer(source))
    dynamic = [_alignment(x) for x in declarations if "extern" in x["before"]]
    start = _RESERVED_BYTES
    if 0 < len(dynamic) < len(declarations):
        # On a card it follows the static arrays, so it is only as well aligned as it asks.
        start += max(16, *dynamic)

    def rewritten(declaration: re.Match[str]) -> str:
        element, name, sizes = declaration.group("type", "name", "sizes")
        if "extern" in declaration["before"]:
            return f"{element}* const {name} = ({element}*)(emulator::window + {start});"
        asked, whole = _alignment(declaration), f"{element}{sizes}"
        alignment = f"alignof({whole}) > {asked} ? alignof({whole}) : {asked}"
        placed = f"emulator::place_shared(sizeof({whole}), {alignment})"
        return f"static auto& {name} = *({element}(*){sizes}){placed};".replace("(*))", "*)")

    return _DECLARATION.sub(rewritten, source), start
