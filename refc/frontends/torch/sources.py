"""Finds the line of Python that a node comes from."""

import linecache
import os
import re

import torch
from torch import fx

from refc import errors

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)
# A frame in the folder of PyTorch or of refc is not the user's code.
LIBRARY_FOLDERS = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for module in (torch, errors)
)


def position_of(node: fx.Node) -> tuple[str, int, int]:
    """Returns the file, line and column of the innermost call in the user's own code.

    PyTorch records no column, so it is where the line's text starts.
    """
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(LIBRARY_FOLDERS)]
    file, line = (own or frames or [("<torch>", 0)])[-1]
    text = linecache.getline(file, int(line))
    return file, int(line), len(text) - len(text.lstrip()) + 1


def source_of(node: fx.Node) -> str:
    return "{}:{}:{}".format(*position_of(node))
