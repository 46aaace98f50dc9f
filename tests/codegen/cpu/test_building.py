import ctypes
import os
import pickle
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from refc.codegen.cpu.building import FEWEST_KERNELS, Builder
from refc.codegen.cpu.processor import resolve_processor
from refc.codegen.cpu.worker import Worker
from refc.runtime.cpu.native import NativeCode

HOST = resolve_processor(cpu="host")
HEAD = "@function\ndef kernel(task: index, scratch: pointer(index)) -> None:\n"


def results_of(sources, count, builder=None):
    """What each kernel leaves in its scratch, as task 7."""
    with builder or Builder(HOST) as builder:
        symbols = list(map(builder.add, sources))
        objects = builder.finish(iter)
    code = NativeCode(HOST.instruction_set, objects.values())
    results = np.zeros((len(sources), count), np.int64)
    for number, row in enumerate(results):
        call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(code.address(symbols[number]))
        call(7, row.ctypes.data, 0)
    return results.tolist()


def test_loops_count_as_pythons_do():
    bounds = ["task", "0 - task", "2, task", "task, 2", "1, 30, task", "task, -9, -4", "1, 8, 7"]
    lines = [HEAD]
    for n, text in enumerate(bounds):
        lines.append(f"    total = 0\n    for i in range({text}):\n        total += total + i\n")
        lines.append(f"    store(scratch, {n}, total)\n")
    expected = [0] * len(bounds)
    for n, text in enumerate(bounds):
        for i in eval(f"range({text})", {"task": 7}):
            expected[n] += expected[n] + i
    assert results_of(["".join(lines)], len(bounds)) == [expected]


def test_helpers_of_one_name_are_told_apart():
    sources = [
        f"@function\ndef inner(x: index) -> index:\n    return x * {factor}\n"
        "@subroutine\ndef outer(x: index) -> index:\n    return inner(x) + 1\n"
        f"{HEAD}    store(scratch, 0, outer(task))\n"
        for factor in (2, 3, 2)
    ]
    assert results_of(sources, 1) == [[15], [22], [15]]


def test_a_shared_subroutine_is_compiled_once_and_called_from_other_object_files():
    sources = [
        f"@function\ndef inner(x: index) -> index:\n    return x * {factor}\n\n\n"
        "@shared\ndef outer(to: pointer(index), x: index, adds: i1) -> index:\n"
        "    if adds:\n        store(to, 1, x + 1)\n    return inner(x)\n\n\n"
        f"{HEAD}    store(scratch, 0, outer(scratch, task + {n}, {n > 0}))\n"
        for n, factor in enumerate((2, 3, 2))
    ]
    assert results_of(sources, 2, builder := Builder(HOST)) == [[14, 0], [24, 9], [18, 10]]
    assert len(builder.subroutines) == 2


@pytest.mark.parametrize("line", ["task // 2", "f32(1.0) + i32(1)", "task + (task > 0)"])
def test_what_the_language_lacks_is_refused(line):
    with pytest.raises(TypeError):
        results_of([f"{HEAD}    x = {line}\n"], 1)


@pytest.mark.parametrize("stage", ["toolchain.llvm_text", "objects.compile_text"])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_in_either_thread_is_raised_and_leaves_nothing_behind(stage, error, monkeypatch):
    def fail(*_):
        raise error("on purpose")

    monkeypatch.setattr(f"refc.codegen.cpu.{stage}", fail)
    before = threading.active_count(), sys.getswitchinterval()
    with pytest.raises(error, match="on purpose"):
        results_of([f"{HEAD}    store(scratch, 0, {n})\n" for n in range(3)], 1)
    assert (threading.active_count(), sys.getswitchinterval()) == before


def test_a_worker_compiles_for_a_script_that_has_no_main_guard(tmp_path, monkeypatch):
    types = [f"tensor<{n + 1}xf32>" for n in range(FEWEST_KERNELS)]
    text = "".join(
        f"func.func @f{n}(%x: {t}) -> {t} {{ %y = stablehlo.negate %x : {t} return %y : {t} }}"
        for n, t in enumerate(types)
    )
    (tmp_path / "script.py").write_text(
        f"import sys; sys.path[:] = {sys.path}\n"
        "import numpy, refc, refc.codegen.cpu.worker\n"
        "refc.codegen.cpu.worker.core_count = lambda: 2\n"
        f"module = refc.load(refc.compile_str({text!r}))\n"
        "print(module.f1(numpy.float32([1, 2])), 'numba' in sys.modules)"
    )
    monkeypatch.setenv("REFC_CACHE_DIR", str(tmp_path / "cache"))
    command = [sys.executable, "-W", "error", "script.py"]
    output = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
    assert output == "[-1. -2.] False\n"


@pytest.mark.parametrize("command", ["", "print('a greeting of the site'); input()"])
def test_what_a_worker_fails_to_do_is_done_here(command, tmp_path, monkeypatch):
    monkeypatch.setenv("REFC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("refc.codegen.cpu.worker._COMMAND", f"import sys; {command}")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setattr("refc.codegen.cpu.building.can_start_workers", lambda: True)
    (builder := Builder(HOST)).expect_many()
    assert results_of([f"{HEAD}    store(scratch, 0, task)\n"], 1, builder) == [[7]]
    assert {worker._process.returncode is None for worker in builder._workers} == {False}


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX's job control")
def test_a_worker_that_is_suspended_in_a_long_answer_finishes_it(monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    process = (worker := Worker(uses_numba=False))._process
    text = f"@x = constant [{1 << 22} x i8] zeroinitializer"  # No pipe holds so much.
    process.stdin.write(pickle.dumps(("compile", HOST, text)))
    process.stdin.close()
    process.stdout.readline()
    process.stdout.peek()
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    process.send_signal(signal.SIGCONT)
    assert len(pickle.loads(process.stdout.read())) > 1 << 22
    worker.stop()


def random_statements(rng, depth, in_loop):
    def value(depth=2):
        if not depth or rng.random() < 0.3:
            return rng.choice(["a", "b", "c", "task", "-3", "5"])
        x, y = value(depth - 1), value(depth - 1)
        is_choice = rng.random() < 0.2
        return f"({x} if {test(0)} else {y})" if is_choice else f"({x} {rng.choice('+-&|^')} {y})"

    def test(depth=2):
        if not depth or rng.random() < 0.4:
            return f"{rng.choice('abc')} {rng.choice(['<', '>=', '==', '!='])} {value(0)}"
        return (
            f"({rng.choice(['', 'not '])}{test(depth - 1)} {rng.choice(['and', 'or'])} {test(0)})"
        )

    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["=", "+=", "swap", *["if", "if", "else", "for", "break"] * bool(depth)])
        if kind in ("if", "else", "for"):
            yield f"for i{depth} in range(c & 3):" if kind == "for" else f"if {test()}:"
            inner = random_statements(rng, depth - 1, in_loop or kind == "for")
            yield from (f"    {line}" for line in inner)
            yield from ["else:", f"    b = {value()}"] * (kind == "else")
        elif kind == "break":
            yield from [f"if {test()}:", "    break" if in_loop else "    pass"]
        else:
            yield "a, b = b, a" if kind == "swap" else f"{rng.choice('abc')} {kind} {value()} & 63"


def test_random_control_flow_means_what_it_does_in_python():
    rng, sources, expected = random.Random(0), [], []
    for _ in range(12):
        lines = ["a, b, c = 1, task, 3"]
        for n in range(6):
            lines += [*random_statements(rng, 3, False), f"store(scratch, {n}, a + (b << 9) + c)"]
        scratch = [0] * 6
        exec("\n".join(lines), {"task": 7, "scratch": scratch, "store": list.__setitem__})
        sources.append(HEAD + "".join(f"    {line}\n" for line in lines))
        expected.append(scratch)
    assert results_of(sources, 6) == expected
