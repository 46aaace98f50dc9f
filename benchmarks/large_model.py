"""Compiles a gigabyte of exported text, and loads its artifact. Reports time and peak memory.

The text is a Llama of SmolLM2-135M's sizes with random weights, as torch-mlir prints it. Making it
needs `pip install torch torch-mlir transformers`. Each step runs in a process of its own, on Linux
or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

COMPILE_FILE = "import refc, sys; refc.compile_file(sys.argv[1])"
LOAD = """
import sys, time, refc
load, start = refc.load, time.perf_counter()
load(sys.argv[1], parameters=sys.argv[2:])
print(f"  refc.load itself: {time.perf_counter() - start:.2f} s")
"""


def export(path: Path, dialect: str, layers: int) -> None:
    import torch
    import transformers
    from torch_mlir import fx

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = transformers.LlamaConfig(
                vocab_size=49152,
                hidden_size=576,
                intermediate_size=1536,
                num_hidden_layers=layers,
                num_attention_heads=9,
                num_key_value_heads=3,
                tie_word_embeddings=True,
                attn_implementation="eager",
            )
            self.model = transformers.LlamaForCausalLM(config)

        def forward(self, tokens: torch.Tensor) -> torch.Tensor:
            return self.model(tokens, use_cache=False).logits

    model = Logits().eval()
    for part in model.modules():  # torch-mlir takes only persistent buffers.
        part._non_persistent_buffers_set.clear()
    tokens = torch.zeros((1, 32), dtype=torch.int64)
    module = fx.export_and_import(model, tokens, output_type=dialect)
    with path.open("w") as file:
        module.operation.print(file=file)


def measure(title: str, size: int, cache: str, *arguments: object) -> None:
    print(title, flush=True)
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    child = subprocess.Popen(command, env=os.environ | {"REFC_CACHE_DIR": cache})
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = f"{time.perf_counter() - start:.2f} s, {usage.ru_utime + usage.ru_stime:.2f} s of CPU"
    print(f"  {seconds}; peak {peak / 1e9:.2f} GB, {peak / size:.2f} times the text", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="an exported model; it is made if it is missing")
    parser.add_argument(
        "--dialect", default="linalg-on-tensors", choices=("linalg-on-tensors", "stablehlo", "tosa")
    )
    parser.add_argument("--layers", type=int, default=30)
    flags = parser.parse_args()
    if not flags.text.exists():
        exporter = get_context("spawn").Process(
            target=export, args=(flags.text, flags.dialect, flags.layers)
        )
        exporter.start()
        exporter.join()
    size = flags.text.stat().st_size
    print(f"{flags.text}: {size / 1e9:.2f} GB")
    with tempfile.TemporaryDirectory(dir=flags.text.parent) as folder:
        artifact, weights, cache = (f"{folder}/{name}" for name in ("model", "weights", "cache"))
        compile = "-m", "refc", "compile", flags.text, "-o", artifact
        measure("refc compile, with an empty kernel cache", size, cache, *compile)
        measure("refc.compile_file", size, cache, "-c", COMPILE_FILE, flags.text)
        measure(f"load {os.path.getsize(artifact) / 1e9:.2f} GB", size, cache, "-c", LOAD, artifact)
        measure("export the parameters", size, cache, *compile, f"--export-parameters={weights}")
        measure("load with parameters", size, cache, "-c", LOAD, artifact, weights)


if __name__ == "__main__":
    main()
