"""This package lowers an ONNX model to StableHLO. Only this module works without the `onnx` extra.

The `onnx` package parses the model and supplies each op's schema. `walk` visits the nodes in order,
and applies the rule of each from `rules/`. An op without a rule is expanded into the function by
which ONNX defines it. `folding` turns arithmetic on shapes into index arithmetic on the way.
"""

from importlib.util import find_spec

from xdsl.dialects.builtin import ModuleOp

from refc.errors import CompileError


def is_onnx(contents: bytes) -> bool:
    """A model has no magic number. It starts with field 1, its IR version, which is one byte."""
    return len(contents) > 1 and contents[0] == 0x08 and 0 < contents[1] < 0x80


def read_onnx(contents: bytes, filename: str) -> ModuleOp:
    """Returns a model as StableHLO. Its data files are looked for beside `filename`."""
    if find_spec("onnx") is None:
        raise CompileError("an ONNX model needs what `pip install onnx` installs", filename)
    from refc.frontends.onnx.model import lower

    return lower(contents, filename)
