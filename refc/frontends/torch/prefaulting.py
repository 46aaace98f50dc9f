"""Has the system provide the memory for packed weights on a spare core, while PyTorch traces.

A virtual machine's host backs a page only when it is first touched, and that can take several times
as long as the packing. The pages are then freed, and so are the next that the system gives.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import nn

from refc.abi.processors import core_count

_LEAST_BYTES, _MOST_BYTES = 32 << 20, 1 << 30  # The second bounds the cost of a wrong estimate.
_STEP_BYTES, _PAGE_BYTES = 8 << 20, 4096


def packed_bytes(module: nn.Module) -> int:
    """Estimates what packing will allocate: the matrices and filters that are not looked up."""
    parts = (x for x in module.modules() if not isinstance(x, nn.Embedding | nn.EmbeddingBag))
    weights = {id(x): x for part in parts for x in part.parameters(recurse=False)}.values()
    plain = (x for x in weights if type(x) is nn.Parameter and x.is_cpu and not x.is_sparse)
    return sum(x.numel() * x.itemsize for x in plain if x.ndim > 1)


@contextmanager
def prefaulting(size: int) -> Iterator[None]:
    if size < _LEAST_BYTES or core_count() == 1:
        yield
        return
    memory, is_over = np.empty(min(size, _MOST_BYTES), np.uint8), threading.Event()

    def touch() -> None:
        for start in range(0, memory.size, _STEP_BYTES):
            if not is_over.is_set():
                memory[start : start + _STEP_BYTES : _PAGE_BYTES] = 0

    (thread := threading.Thread(target=touch, name="refc-prefault")).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
