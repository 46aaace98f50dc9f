"""Times the first result of a PyTorch model, with a cold cache and with a warm one.

The framework's share is `torch.export`, and refc's is all the rest: its imports, the compile or the
look-up, loading, packing and the first call. Neither includes importing PyTorch or the model.
Each row comes from a new process. It needs Linux, and the `torch` and `bench` extras.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

OPTIONS = {"default": {}, "pack_weights": {"pack_weights": True}}


def timed(function, seconds):
    """Returns the function, but adds the time of each call to the list `seconds`."""

    def run(*args, **kwargs):
        start = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            seconds.append(time.perf_counter() - start)

    return run


def megabytes(who):
    return resource.getrusage(who).ru_maxrss // 1024


def first_result(name, options, cache):
    os.environ.update(REFC_CACHE_DIR=cache, REFC_CACHE_ARTIFACTS="1")
    import models
    import torch
    import torch._dynamo  # `torch.export` would import it on first use.
    from torch.export import ExportedProgram

    model, inputs = getattr(models, name)()
    with torch.no_grad():
        model.eval()(**inputs)  # The weights are mapped from their file, so this reads them in.
    tracing, total = [], []

    def call():
        import refc

        return refc.jit(model, **options)(**inputs)

    decompose = timed(ExportedProgram.run_decompositions, tracing)
    with (
        patch.object(torch.export, "export", timed(torch.export.export, tracing)),
        patch.object(ExportedProgram, "run_decompositions", decompose),
    ):
        timed(call, total)()
    imported = [x for x in ("xdsl", "numba") if x in sys.modules]
    return sum(tracing), total[0] - sum(tracing), megabytes(resource.RUSAGE_SELF), imported


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["bert", "resnet50"], help="from models.py")
    parser.add_argument("--options", nargs="*", choices=OPTIONS, default=list(OPTIONS))
    arguments = parser.parse_args()

    print("| Model | Options | Cache | PyTorch, s | refc, s | Peak memory, MB | Imports |")
    print("| --- | --- | --- | ---: | ---: | ---: | --- |")
    for name in arguments.names:
        for options in arguments.options:
            with tempfile.TemporaryDirectory() as cache:
                for state in ("cold", "warm"):
                    row = in_new_process(first_result, name, OPTIONS[options], cache)
                    theirs, ours, peak, imported = row
                    figures = f"{theirs:.2f} | {ours:.2f} | {peak} | {', '.join(imported) or '-'}"
                    print(f"| {name} | {options} | {state} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
