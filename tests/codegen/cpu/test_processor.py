import pytest

import refc
from refc.abi.processors import Platform, host_instruction_sets, host_platform
from refc.codegen.cpu import processor as choice
from refc.codegen.cpu.processor import resolve_processor
from refc.runtime.cpu.native import runnable_instruction_set
from tests.programs import arguments_of, attention
from tests.support import lowered


@pytest.fixture
def on_avx512_linux(monkeypatch):
    monkeypatch.setattr(choice, "host_platform", lambda: Platform("x86_64", "linux"))
    monkeypatch.setattr(choice, "host_instruction_sets", lambda: ["avx512", "avx2", "sse2"])


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "expected"),
    [
        (None, None, None, "avx512 linux"),
        ("", "", "", "avx512 linux"),
        (None, "generic", None, "sse2 linux"),
        (None, "generic", "host", "avx512 linux"),
        (None, "haswell", "host", "avx2 linux"),
        (None, None, "+avx2,+fma", "avx2 linux"),
        (None, None, "+avx2", "sse2 linux"),
        (None, None, "-avx512vl", "avx2 linux"),
        (None, "znver4", "-avx", "sse2 linux"),
        (None, "x86-64-v2", "+avx512bw,+avx512dq,+avx512vl,+amx-tile", "avx512 linux"),
        (None, "skylake", "-fma,+fma", "avx2 linux"),
        (None, "apple-m1", None, "neon linux"),
        ("x86_64-unknown-unknown-eabi-elf", "cascadelake", None, "avx512 linux"),
        ("x86_64-pc-linux-musl", "host", None, "avx512 linux"),
        ("x86_64-pc-windows-msvc", "host", "host", "sse2 windows"),
        ("x86_64-w64-mingw32", "x86-64-v3", None, "avx2 windows"),
        ("x86_64-apple-macosx13.0", None, None, "sse2 macos"),
        ("arm64-apple-darwin21.5.0", None, "host", "neon macos"),
        ("aarch64-none-linux-android29", "cortex-a76", "+dotprod", "neon linux"),
    ],
)
def test_the_best_that_is_sure_to_run(on_avx512_linux, triple, cpu, features, expected):
    processor = resolve_processor(triple, cpu, features)
    assert f"{processor.instruction_set} {processor.system}" == expected


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "cause"),
    [
        ("riscv64-unknown-linux-gnu", None, None, "cannot compile for 'riscv64"),
        ("aarch64_be-linux-gnu", None, None, "cannot compile"),
        ("x86_64-linux-gnux32", None, None, "cannot compile"),
        ("arm64-apple-ios", None, None, "cannot compile"),
        ("x86_64", None, None, "cannot compile"),
        (None, "z80", None, "unknown cpu 'z80'"),
        ("aarch64-linux-gnu", "znver2", None, "not a processor of aarch64"),
        (None, None, "avx2", "written as"),
        ("aarch64-linux-gnu", None, "-neon", "cannot do without neon"),
    ],
)
def test_what_cannot_be_built_is_refused(triple, cpu, features, cause):
    with pytest.raises(refc.CompileError, match=cause):
        resolve_processor(triple, cpu, features)


def test_code_ignores_this_machines_cores(monkeypatch):
    text, kernels = lowered(attention, *arguments_of(attention)), set()
    for threads in ("1", "64"):
        monkeypatch.setenv("REFC_THREADS", threads)
        flags = ["--compile-to=kernel"]
        kernels.add(refc.compile_str(text.replace("9x", "900x"), extra_args=flags))
    assert len(kernels) == 1


def test_only_the_architecture_and_the_system_of_a_triple_matter():
    spellings = {
        "linux": ["pc-linux-gnu", "conda-linux-gnu", "linux-musl"],
        "macos": ["apple-darwin21.5.0", "apple-macosx14.0.0"],
        "windows": ["pc-windows-msvc"],
    }
    name, here = host_instruction_sets()[0], host_platform()
    for architecture in ("x86_64", "aarch64", "riscv64"):
        for system, rests in spellings.items():
            for rest in rests:
                manifest = {"instruction_set": name, "triple": f"{architecture}-{rest}"}
                if (architecture, system) == here:
                    assert runnable_instruction_set(manifest) == name
                    continue
                with pytest.raises(refc.ArtifactError, match=f"holds {name} code for"):
                    runnable_instruction_set(manifest)
