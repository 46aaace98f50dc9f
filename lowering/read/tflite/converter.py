"""This module runs Arm's converter from TFLite to TOSA, and explains its failures."""

import re
import subprocess
import sys
from importlib.util import find_spec

from refc.dialects.core.discovery import all_ops
from refc.errors import CompileError
from refc.lowering.read.tflite.repairs import repaired

_CONVERTER = "tosa_converter_for_tflite"
_FOREIGN_OP = re.compile(r'^ +(?:%[^"\n]* = )?"(tfl?\.\w+)"\(.*', re.MULTILINE)
_COMPLAINT = re.compile(r"(?:error|failed): (.*)")


def is_tflite(program: bytes | bytearray | memoryview) -> bool:
    return bytes(program[4:8]) == b"TFL3"


def has_converter() -> bool:
    return find_spec(_CONVERTER) is not None


def tflite_as_tosa(model: bytes, filename: str) -> str:
    """Returns the model as TOSA text. The converter is a subprocess, as damage can crash it."""
    if not has_converter():
        cause = "a TFLite model needs what `pip install tosa-converter-for-tflite` installs"
        raise CompileError(cause, filename)
    command = [sys.executable, "-P", "-m", f"{_CONVERTER}.cli", "--text"]
    finished = subprocess.run(command, input=model, capture_output=True)
    if finished.returncode:
        raise CompileError(_explain_failure(finished), filename)
    text = finished.stdout.decode()
    for op in _FOREIGN_OP.finditer(text):
        if op[1] not in all_ops():
            types = op[0].rpartition(" : (")[2]
            raise CompileError(f"the converter has no TOSA for {op[1]} : ({types}", filename)
    return repaired(text, model, filename)


def _explain_failure(finished: subprocess.CompletedProcess[bytes]) -> str:
    complaint = _COMPLAINT.search(finished.stderr.decode(errors="replace"))
    cause = complaint[1][:300] if complaint else f"it ended with status {finished.returncode}"
    if "legalize" in cause:
        cause += " If its batch size is dynamic, export it with a fixed one."
    return f"the converter to TOSA refuses this TFLite model: {cause}"
