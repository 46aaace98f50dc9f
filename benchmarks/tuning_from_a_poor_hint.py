"""Tunes a matmul that has a poor hint, and times it beside refc's own schedule.

python benchmarks/tuning_from_a_poor_hint.py [--seconds 60] [--side 512] [TARGET ...]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import refc
from refc.runtime.module import Function

TURNS = 15
POOR_HINTS = {
    "cpu": "lowering_config = <tile_sizes = [[2, 16, 4], [1, 16, 0]]>",
    "gpu": "lowering_config = <tile_sizes = [[16, 16, 64]]>, workgroup_size = [16, 16, 1]",
}


def program(side: int, hint: str | None) -> str:
    matrix = f"tensor<{side}x{side}xf32>"
    attribute = f"compilation_info = #iree_codegen.compilation_info<{hint}>" if hint else ""
    return f"""func.func @main(%x: {matrix}, %y: {matrix}) -> {matrix} {{
      %z = "mhlo.dot"(%x, %y) {{{attribute}}} : ({matrix}, {matrix}) -> {matrix}
      return %z : {matrix}
    }}"""


def compare(target: str, side: int, seconds: float, path: Path) -> None:
    hinted = program(side, POOR_HINTS["cpu" if target == "cpu" else "gpu"])
    [outcome] = refc.tune(hinted, path, target=target, seconds=seconds)
    artifacts = [
        refc.compile_str(program(side, None), [target]),
        refc.compile_str(hinted, [target]),
        refc.compile_str(hinted, [target], extra_args=[f"--tuning={path}"]),
    ]
    functions = [refc.load(artifact).main for artifact in artifacts]
    x, y = np.random.default_rng(0).standard_normal((2, side, side), np.float32)

    def timed(function: Function) -> float:
        np.testing.assert_allclose(function(x, y), expected, atol=1e-2)
        start = time.perf_counter()
        function(x, y)
        return time.perf_counter() - start

    expected = x @ y
    turns = [list(map(timed, functions)) for _ in range(TURNS)]
    default = statistics.median(turn[0] for turn in turns)
    poor, tuned = (statistics.median(turn[n] / turn[0] for turn in turns) for n in (1, 2))
    found = f"{outcome.tried} | {outcome.choices}"
    print(f"| `{target}` | {1e3 * default:.3g} | {poor:.2f} | {tuned:.2f} | {found} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["cpu", "opencl"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--side", type=int, default=512)
    flags = parser.parse_args()
    print("| Target | No hint, ms | Poor hint / no hint | Tuned / no hint | Tried | Choices |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for target in flags.targets:
            compare(target, flags.side, flags.seconds, Path(folder, f"{target}.json"))


if __name__ == "__main__":
    main()
