"""Measures a device's peak arithmetic rate and bandwidths, which make up its roofline.

The measurements come from small programs that refc compiles for the device.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from refc.profiling.timing import Timed
from refc.runtime.arrays import asdevicearray
from refc.runtime.instrumentation import Run

CACHED_BYTES = 4 << 20  # A call that touches no more bytes than this finds them in a cache.

_ROW = 1024  # Each row of a test tensor has this many f32 elements.
# The cache's bandwidth is the best over tensors with these numbers of rows.
_CACHED_ROWS = (64, 256, CACHED_BYTES // 4 // _ROW)
_UNCACHED_ROWS = 1 << 16  # These rows take 256 MiB, which no cache holds.
_LONG_SECONDS = 0.002  # The cost of a launch is negligible in a run that takes this long.
# Each limit is measured in several rounds, so a busy spell spoils only one.
_ROUNDS, _SECONDS_EACH = 3, 0.015
# The test kernel has this many levels of this many independent multiply-adds, which is enough to
# hide the latency of two FMA units.
_WIDTH, _LEVELS = 12, 32
_MATMUL_SIZES = (256, 1024, 4096)  # These are tried in turn, until one takes long enough.
_ROWS = f"tensor<?x{_ROW}xf32>"


class Limits(NamedTuple):
    gflops: float  # This is the rate in f32.
    memory_gbps: float
    cache_gbps: float


def _multiply_adds() -> str:
    """Returns the body of the compute-bound kernel.

    Each multiply-add takes three values of the level before, so that no compiler can reorder them
    into long dependent chains.
    """
    lines = ["%v0_0 = arith.addf %x, %x : f32"]
    lines += [f"%v0_{n} = arith.addf %v0_{n - 1}, %x : f32" for n in range(1, _WIDTH)]
    for level in range(_LEVELS):
        for n in range(_WIDTH):
            taken = (f"%v{level}_{(n + k * (3 if level % 2 else 1)) % _WIDTH}" for k in range(3))
            lines.append(f"%v{level + 1}_{n} = math.fma {', '.join(taken)} : f32")
    return "\n".join([*lines, f"linalg.yield %v{_LEVELS}_0 : f32"])


_PROGRAMS = f"""
func.func @compute(%a: {_ROWS}) -> {_ROWS} {{
  %0 = linalg.generic {{
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}} ins(%a : {_ROWS}) outs(%a : {_ROWS}) {{
  ^bb0(%x: f32, %unused: f32):
    {_multiply_adds()}
  }} -> {_ROWS}
  return %0 : {_ROWS}
}}
func.func @read(%a: {_ROWS}) -> tensor<?xf32> {{
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1]
      : ({_ROWS}, tensor<f32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}}
func.func @copy(%a: {_ROWS}) -> {_ROWS} {{
  %0 = stablehlo.negate %a : {_ROWS}
  return %0 : {_ROWS}
}}
"""


_AS_TF32 = """, algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32,
    accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
    num_primitive_operations = 1, allow_imprecise_accumulation = false>"""


def _matmul(factors: str, size: int) -> str:
    """Returns a square matmul with both operands contiguous in K, as all tensor cores allow."""
    element = "f32" if factors == "tf32" else factors
    total = "i32" if element in ("i8", "ui8") else element
    factor, result = (f"tensor<{size}x{size}x{name}>" for name in (element, total))
    algorithm = _AS_TF32 if factors == "tf32" else ""
    return f"""func.func @main(%a: {factor}, %b: {factor}) -> {result} {{
      %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [1]
          {algorithm} : ({factor}, {factor}) -> {result}
      return %0 : {result}
    }}"""


@cache
def tensor_core_gflops(target: str, device: str, factors: str) -> float:
    """Measures the rate of a large square matmul whose operands have the type `factors`."""
    from refc.inputs import compile_str

    best = 0.0
    for size in _MATMUL_SIZES:
        timed = Timed(compile_str(_matmul(factors, size), [target]), device=device)
        timed.inputs = [asdevicearray(x, device) for x in timed.inputs]
        calls = timed.calls(_ROUNDS * _SECONDS_EACH, 3)
        seconds = min(sum(run.seconds for run in call.runs) for call in calls)
        best = max(best, 2 * size**3 / seconds / 1e9)
        if seconds > _LONG_SECONDS / 4:  # The next size would take 64 times as long.
            break
    return best


@cache
def limits_of(target: str, device: str) -> Limits:
    """Returns the best rates that were seen, since other work on the machine only slows a run."""
    # The compiler is imported late, since timing an artifact does not need it.
    from refc.inputs import compile_str

    artifact = compile_str(_PROGRAMS, [target], extra_args=["--demote-i64-to-i32"])

    compute, read, copy = (Timed(artifact, [None], f, device) for f in ("compute", "read", "copy"))

    def fastest(timed: Timed, rows: int) -> Run:
        timed.inputs = [asdevicearray(np.broadcast_to(np.float32(1), (rows, _ROW)), device)]
        runs = (run for call in timed.calls(_SECONDS_EACH, 3) for run in call.runs)
        return min(runs, key=lambda run: run.seconds)

    def gflops() -> float:
        runs = [fastest(compute, rows := _CACHED_ROWS[0])]
        while runs[-1].seconds < _LONG_SECONDS and rows < _UNCACHED_ROWS:
            runs.append(fastest(compute, rows := 4 * rows))
        return max(run.operations / run.seconds / 1e9 for run in runs)

    def gbps(rows: int) -> float:
        runs = fastest(read, rows), fastest(copy, rows // 2)
        return max(run.bytes / run.seconds / 1e9 for run in runs)

    rounds = [(gflops(), max(map(gbps, _CACHED_ROWS))) for _ in range(_ROUNDS)]
    arithmetic, cached = map(max, zip(*rounds, strict=True))
    memory = gbps(_UNCACHED_ROWS)
    return Limits(arithmetic, memory, max(memory, cached))
