"""Small programs to mutate, and the other forms that each can take."""

import ast
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxlib.mlir.ir import MLIRError

import refc
from refc.lowering.text import parse, to_text
from tests.dialects.tosa.programs import CASES
from tests.lowering.linalg import random_ops
from tests.lowering.linalg.programs import program
from tests.lowering.read.serialising import as_artifact, as_bytecode

ROOT = Path(__file__).parents[2]
PACKAGES = ("refc", "codegen", "lowering", "dialects")
_LONGEST = 1600  # characters: a longer seed finds no more, and takes longer
_RANDOM_OPS = ("pad", "dot_general", "reduce_window", "convolution", "gather", "scatter")


def own_programs():
    texts = [case.text(dynamic) for case in CASES for dynamic in (0, 1)]
    for name in _RANDOM_OPS:
        cases = (getattr(random_ops, name)(np.random.default_rng(n)) for n in range(6))
        texts += [program([case], dynamic=n % 2)[0] for n, case in enumerate(cases)]
    return _small_pieces([*texts, Path(__file__).with_name("seeds.mlir").read_text("utf-8")])


def quoted_programs():
    """Those that the pages show, and those that other tests spell out."""
    texts = []
    for page in sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("spec/*.md")]):
        texts += re.findall(r"^```mlir\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for path in sorted(ROOT.glob("tests/**/*.py")):
        if "func.func" in (source := path.read_text("utf-8")):
            nodes = ast.walk(ast.parse(source))
            texts += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    return _small_pieces(texts)


def programs_in(folder):
    paths = sorted(path for path in folder.rglob("*.mlir") if path.stat().st_size < 1 << 19)
    return _small_pieces(path.read_text("utf-8", "replace") for path in paths)


def _small_pieces(texts):
    """Whole programs where they are small, and else their functions. One of each set of ops."""
    found = {}
    for chunk in (chunk for text in texts for chunk in text.split("// -----")):
        chunk = re.sub(r"^\s*(//.*\n)?", "", chunk, flags=re.M)
        for piece in [chunk] if len(chunk) <= _LONGEST else re.split(r"\n(?=func\.func )", chunk):
            is_whole = "func.func" in piece and 0 < piece.count("{") == piece.count("}")
            if is_whole and len(piece) <= _LONGEST:
                found.setdefault(frozenset(re.findall(r"[a-z_]+\.[a-z_]\w*|\?x", piece)), piece)
    return list(found.values())


def generic_forms(texts):
    """The generic syntax lets an op have any operands, attributes and regions."""
    return _each(texts, lambda text: to_text(parse(text), generic=True))


def lowered_forms(texts, phase):
    flags = [f"--compile-to={phase}"]
    forms = _each(texts, lambda text: refc.compile_str(text, extra_args=flags).decode())
    return [text for text in forms if len(text) <= 3 * _LONGEST]


def bytecode_forms(texts):
    valid = [text for text in generic_forms(texts) if "stablehlo." in text]
    return [
        *_each(valid[0::4], as_artifact),
        *_each(valid[1::4], lambda text: as_artifact(text, "1.0.0")),
        *_each(valid[2::4], as_bytecode),
        *_each(valid[3::4], lambda text: as_bytecode(text, 1)),
    ]


def artifacts(texts, target):
    return _each(texts, lambda text: refc.compile_str(text, [target]))


def _each(texts, convert):
    """Some seeds are invalid on purpose, and so have no other form."""
    forms = []
    for text in texts:
        with suppress(refc.Error, MLIRError, ValueError):
            forms.append(convert(text))
    return forms
