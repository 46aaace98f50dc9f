"""Made the files in `stored/`, with refc 0.1.0 (commit 601a4ff) on x86-64 Linux.

The files stand for those that users hold, so they are never made again with a later refc.
To repeat the run, check that commit out and name it: `PYTHONPATH=CHECKOUT python make.py`.
"""

import os
from pathlib import Path

import numpy as np

import refc
from refc.cli import main

os.chdir(Path(__file__).parent)  # Source locations then hold no path of this machine.
os.environ["REFC_THREADS"] = "1"  # A tuning entry names the number of threads.
BASELINE = ["--target-cpu=sse2"]
PARAMETERS = {"w": np.arange(12, dtype=np.float32).reshape(4, 3)}
stored = Path("stored")
stored.mkdir()
refc.register_custom_call("roll", np.roll)

for name in ("one_device", "two_devices"):
    program = f"{name}.mlir"
    compiled = refc.compile_file(program, ["cpu", "opencl", "reference"], extra_args=BASELINE)
    (stored / f"{name}.refc").write_bytes(compiled)
    stream = refc.compile_file(program, extra_args=["--compile-to=stream"])
    (stored / f"{name}_stream.refc").write_bytes(refc.compile_str(stream, ["reference"]))

module = refc.load(stored / "one_device.refc", parameters=PARAMETERS)
module.accumulate(np.ones((2, 4), np.float32))
module.record(np.int32([7]), 2)
refc.state_of(module).save(stored / "state.safetensors")

refc.tune(Path("tuned.mlir"), stored / "tuning.json", extra_args=BASELINE, seconds=25)

for level in ("input", "linalg", "flow", "stream"):
    cases = ["--op=dot,dynamic_slice", "--dtype=f32", "--corner=ordinary"]
    main(["check", f"--export={stored}/suite_{level}", f"--level={level}", *cases])
