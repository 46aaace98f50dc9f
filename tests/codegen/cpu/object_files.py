"""Reads the format and the external symbols of an object file."""

import struct
from typing import NamedTuple

_MACHINES = {
    **dict.fromkeys([62, 0x8664, 0x01000007], "x86-64"),
    **dict.fromkeys([183, 0xAA64, 0x0100000C], "AArch64"),
}


class ObjectFile(NamedTuple):
    format: str
    defined: list[str]
    undefined: list[str]


def read_object(code):
    readers = {b"\x7fELF": ("ELF", _elf), b"\xcf\xfa\xed\xfe": ("Mach-O", _mach_o)}
    format, reader = readers.get(code[:4], ("COFF", _coff))
    machine, symbols = reader(code)
    defined = sorted(name for name, is_defined in symbols if is_defined)
    undefined = [name for name, is_defined in symbols if not is_defined]
    return ObjectFile(f"{format} {_MACHINES[machine]}", defined, undefined)


def _string(code, start=0):
    return code[start:].partition(b"\0")[0].decode()


def _elf(code):
    machine, start, count = struct.unpack_from("<18xH20xQ12xH", code)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", code[start : start + 64 * count]))
    _, offset, size, names = next(section for section in sections if section[0] == 2)
    entries = struct.iter_unpack("<IBxH16x", code[offset : offset + size])
    strings = sections[names][1]
    return machine, [(_string(code, strings + x), home) for x, info, home in entries if info >> 4]


def _mach_o(code):
    [machine], at = struct.unpack_from("<4xI", code), 32
    while (command := struct.unpack_from("<5I", code, at))[0] != 2:
        at += command[1]
    _, _, offset, count, strings = command
    entries = struct.iter_unpack("<IBB10x", code[offset : offset + 16 * count])
    return machine, [(_string(code, strings + x), home) for x, kind, home in entries if kind & 1]


def _coff(code):
    machine, at, count = struct.unpack_from("<H6xII", code)
    strings, symbols = at + 18 * count, []
    while at < strings:
        name, home, storage, more = struct.unpack_from("<8s4xh2xBB", code, at)
        is_short, offset = struct.unpack("<II", name)
        if storage == 2:
            symbols.append((_string(name) if is_short else _string(code, strings + offset), home))
        at += 18 * (1 + more)
    return machine, symbols
