"""Feeds mutated text, bytecode and artifacts to refc. Each must give a result or a `refc.Error`."""

import io
import json
import signal
import struct
import traceback
import zlib
from collections import Counter
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from random import Random

import numpy as np

import refc
from refc.dialects.core.op import walk
from refc.lowering.text import parse
from tests.fuzzing import seeds
from tests.fuzzing.mutations import mutate_json, mutated_bytes, mutated_text

_MOST_SECONDS = 10  # of the processor, for one input
_MOST_ELEMENTS = 10_000  # of a tensor, in a program that is also run
_HEADER = struct.Struct("<8sIIQ")  # magic, version, the manifest's checksum, its length
_GPU_TARGETS = ("opencl", "vulkan", "cuda", "opencl-spirv")


class OutOfTime(BaseException):
    pass


@contextmanager
def _within(seconds):
    def expire(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _run(artifact):
    """A valid program may run for ever, so time that runs out here is no finding."""
    with suppress(OutOfTime, refc.Error), _within(0.2):
        for function in refc.load(artifact):
            shapes = [[2 if n is None else n for n in spec.shape] for spec in function.inputs]
            function(*map(np.ones, shapes, [spec.dtype for spec in function.inputs]))


def _is_small(module):
    values = [x for op in walk(module) for b in op.blocks for x in b.args]
    values += [x for op in walk(module) for x in op.results]
    shapes = (getattr(value.type, "static_shape", ()) for value in values)
    return all(np.prod([max(n, 1) for n in shape]) <= _MOST_ELEMENTS for shape in shapes)


def try_program(program, random, tally):
    """Of those that verify, some are also interpreted, and some go on through the passes."""
    with _within(_MOST_SECONDS):
        module = parse(program)
        tally["verified"] += 1
        if (lot := random.random()) < 0.4:
            refc.compile_str(program, extra_args=["--compile-to=stream"])
            tally["lowered"] += 1
        elif lot < 0.45:
            refc.compile_str(program, extra_args=["--compile-to=kernel"])
            tally["scheduled"] += 1
        elif lot < 0.5:
            refc.compile_str(program, [random.choice(_GPU_TARGETS)])
            tally["emitted"] += 1
        artifact = lot > 0.7 and refc.compile_str(program, ["reference"])
    if artifact and _is_small(module):
        _run(artifact)
        tally["interpreted"] += 1


def try_artifact(artifact, random, tally):
    with _within(_MOST_SECONDS):
        refc.load(artifact)
    tally["loaded"] += 1


def resealed(random, artifact):
    """With a changed manifest that passes its checksum, as a faulty tool would write it."""
    magic, version, _, length = _HEADER.unpack_from(artifact)
    end = _HEADER.size + length
    mutate_json(random, manifest := json.loads(artifact[_HEADER.size : end]))
    text = json.dumps(manifest).encode()
    head = _HEADER.pack(magic, version, zlib.crc32(text, version - 1), len(text)) + text
    return head + bytes(-len(head) % 64) + artifact[end + -end % 64 :]


class Fuzzer:
    def __init__(self, texts, seed, count):
        """The larger `count` is, the more seeds get their other forms, which take time to make."""
        self.texts, self.seed, self.count = texts, seed, count
        self.tally, self.findings = Counter(), set()
        random = Random(seed)

        def some(inputs_each):
            return random.sample(self.texts, min(8 + count // inputs_each, len(self.texts)))

        self.generic = seeds.generic_forms(some(100))
        phases = ("linalg", "flow", "stream")
        self.lowered = [x for phase in phases for x in seeds.lowered_forms(some(2000), phase)]
        self.bytecode = seeds.bytecode_forms(some(200))
        self.interpreted = seeds.artifacts(some(1000), "reference")
        self.native = [(seeds.ROOT / "tests/released/stored/two_devices.refc").read_bytes()]

    def _input(self, random):
        """Its kind, its contents and what tries it."""
        pick, lot = random.choice, random.random()
        if lot < 0.6:
            source = self.texts if lot < 0.38 else self.generic if lot < 0.57 else self.lowered
            return "text", mutated_text(random, pick(source), pick(source)).encode(), try_program
        if lot < 0.65:
            return "text", mutated_bytes(random, pick(self.texts).encode()), try_program
        if lot < 0.87:
            return "bytecode", mutated_bytes(random, pick(self.bytecode)), try_program
        if lot < 0.96:
            source = self.interpreted if lot < 0.958 else self.native
            return "artifact", mutated_bytes(random, pick(source)), try_artifact
        # Native code is trusted like a program, so only what has none is forged.
        return "artifact", resealed(random, pick(self.interpreted)), try_artifact

    def run(self, keep):
        """The first input for each cause goes in that folder, with its traceback."""
        for number in range(self.count):
            self._step(number, keep)

    def _step(self, number, keep):
        random = Random(f"{self.seed}/{number}")
        kind, contents, attempt = self._input(random)
        self.tally[kind] += 1
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                attempt(contents, random, self.tally)
        except refc.Error:
            self.tally["refused"] += 1
        except (Exception, OutOfTime) as error:
            self.tally["findings"] += 1
            if (cause := _cause(error)) not in self.findings:
                self.findings.add(cause)
                print(f"input {number}: {cause}: {str(error)[:200]}", flush=True)
                (keep / f"{number}.input").write_bytes(contents)
                (keep / f"{number}.trace").write_text(traceback.format_exc(), "utf-8")


def _cause(error):
    """Findings with the same exception from the same line of refc count as one."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [Path(frame.filename) for frame in frames]
    own = [
        f"{path.relative_to(seeds.ROOT)}:{frame.lineno}"
        for path, frame in zip(places, frames, strict=True)
        if any(path.is_relative_to(seeds.ROOT / top) for top in seeds.PACKAGES)
    ]
    return f"{type(error).__name__} at {own[-1] if own else 'the call'}"
