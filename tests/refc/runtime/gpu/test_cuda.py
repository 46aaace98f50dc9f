"""NVRTC, the driver on a mock of libcuda, and what the emulator refuses as a GPU would."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import refc
from refc.runtime.gpu import cuda_emulator, cuda_launches
from refc.runtime.gpu.device import Kernel, Unavailable
from tests.codegen.clike.written import emulators, for_sm_90, launch, registers, spilled_bytes
from tests.gpus import device_for


def source_of(body, attributes=""):
    head = f'extern "C" __global__ void {attributes} refc_kernel(long long first_task, int* x)'
    return f"{head} {{\n{body}\n}}\n".encode()


def emulated(body, tasks=1, threads=64):
    code = Kernel("cuda", source_of(body), threads, (True,))
    return [launch(device, code, tasks, [np.zeros(8, np.int32)])[0] for device in emulators()]


def run_driver_tests(kind, *patterns):
    folder = Path(__file__).with_name("cuda")
    paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *paths]
    environment = os.environ | {"REFC_TEST_CUDA": kind, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment["JAX_PLATFORMS"] = ""  # any that it has
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the mock stands in for a Linux library")
def test_the_driver_on_a_mock_of_libcuda():
    emulators(), for_sm_90(source_of(""))
    if not device_for("cuda").startswith("cuda-emulator"):
        pytest.skip("PyTorch would load the real libcuda ahead of the mock")
    run_driver_tests("mock", "for_*.py", "on_the_mock.py")


def test_the_driver_on_a_card():
    if device_for("cuda").startswith("cuda-emulator"):
        pytest.skip("there is no NVIDIA GPU")
    run_driver_tests("card", "for_*.py", "on_a_card.py")


def test_nvrtc_reports_registers_and_spills():
    small = for_sm_90(source_of("x[0] = 1;"))
    assert 0 < registers(small) < 32 and spilled_bytes(small) == 0
    loads = "".join(f"int v{n} = ((volatile int*)x)[{n}];" for n in range(100))
    stores = "".join(f"((volatile int*)x)[{n}] = v{n};" for n in range(100))
    assert spilled_bytes(for_sm_90(source_of(loads + stores, "__launch_bounds__(1024)"))) > 0


def test_source_that_does_not_compile():
    with pytest.raises(refc.ArtifactError, match="nonsense"):
        emulated("nonsense;")
    with pytest.raises(refc.CompileError, match="nonsense"):
        for_sm_90(source_of("nonsense;"))


def test_the_two_orders_and_several_grids(monkeypatch):
    body = "if (threadIdx.x < 2) x[1 + x[0]++] = 10 * (first_task + blockIdx.x) + threadIdx.x;"
    forwards, backwards = emulated(body, tasks=3)
    assert forwards[1:7].tolist() == backwards[6:0:-1].tolist() == [0, 1, 10, 11, 20, 21]
    monkeypatch.setattr(cuda_launches, "MOST_BLOCKS", 2)
    assert emulated(body, tasks=3)[0].tolist() == forwards.tolist()


def test_a_block_does_not_inherit_shared_memory():
    body = "__shared__ int cell[1]; x[blockIdx.x] = cell[0]; cell[0] = 5;"
    assert emulated(body, tasks=2, threads=1)[0][:2].tolist() == [-1, -1]


MMA = """float c = 0;
if (threadIdx.x < 40) asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %0, %0, %0}, "
    "{%1, %1, %1, %1}, {%1, %1}, {%0, %0, %0, %0};" : "+f"(c) : "r"(0));"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*reinterpret_cast<double*>(x + 1) = 1;", "misaligned"),
        ("if (threadIdx.x < 40) __syncthreads();", "part of a block"),
        ("if (threadIdx.x < 32) __syncthreads();\nelse __syncthreads();", "part of a block"),
        (MMA, "part of a warp"),
    ],
)
def test_faults(body, message):
    with pytest.raises(refc.ExecutionError, match=message):
        emulated(body)
    assert emulated("x[0]++; __syncthreads(); x[1] += x[0];")[1][:2].tolist() == [64, 64 * 64]


def test_too_many_arguments():
    with pytest.raises(refc.ArtifactError, match="CUDA allows 32764"):
        emulators()[0].load(Kernel("cuda", b"", 1, (True,) * 4095))


def test_without_a_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(Unavailable, match=r"apt-get install g\+\+"):
        cuda_emulator.devices()


OUTLIVES_THE_MODULES = """
import os, types
from refc.runtime.gpu.cuda import context, memory, pool

queue = context.Context(types.SimpleNamespace(CUstream=int), 0)
device = types.SimpleNamespace(context=queue, pool=pool.Pool(queue))
held = memory.Borrowed(device, 0, 0, None)
held.hold()
os.kept = [context, memory, pool, held, memory.Pooled(device, 0, 1 << 30)]
"""


def test_memory_that_is_alive_at_exit_prints_nothing():
    done = subprocess.run([sys.executable, "-c", OUTLIVES_THE_MODULES], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
