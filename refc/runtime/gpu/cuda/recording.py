"""This module records launches that are submitted often, on memory that may differ each time.

The parameters of all lie in one table, in which some addresses may differ. A
submission patches those that did. From the second on, the launches are a CUDA graph, and only the
nodes with a new address are updated. The graph is built node by node, since a capture of the stream
could be broken by what any other thread does meanwhile.
"""

import ctypes
import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refc.abi.gpu import KERNEL_NAME
from refc.runtime.gpu import cuda_launches
from refc.runtime.gpu.cuda.context import Context, call, failure
from refc.runtime.gpu.device import Address, Kernel, Launch, Placeholder


class Function:
    """A kernel that a device has loaded."""

    def __init__(self, context: Context, image: bytes, kernel: Kernel) -> None:
        module = context.call("cuModuleLoadData", image)
        unload = partial(context.api.cuModuleUnload, module)
        weakref.finalize(self, context.retire, unload).atexit = False
        name = KERNEL_NAME.encode()
        self.handle = context.call("cuModuleGetFunction", module, name)
        self.threads, self.shared_bytes = kernel.threads, cuda_launches.dynamic_shared_bytes(kernel)
        if self.shared_bytes:
            limit = context.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            context.call("cuFuncSetAttribute", self.handle, limit, self.shared_bytes)


class Recording:
    def __init__(self, context: Context, work: Sequence[Launch], overlaps: bool = False) -> None:
        self._overlaps = overlaps
        self._context, self._work = context, work  # The work keeps kernels and constants alive.
        words: list[int] = []
        # For each placeholder, these are the words to patch, each with its offset and its grid.
        patches: dict[int, list[tuple[int, int, int]]] = {}
        # Each grid has its function, its blocks and its first word.
        grids: list[tuple[Function, int, int]] = []
        for function, tasks, arguments in work:
            for first, blocks in cuda_launches.grids_of(tasks):
                grids.append((function, blocks, len(words)))
                words.append(first)
                for x in arguments:
                    if not isinstance(x, Address):
                        words.append(x % 2**64)
                    elif type(x.memory) is Placeholder:
                        patch = (len(words), x.offset, len(grids) - 1)
                        patches.setdefault(x.memory.number, []).append(patch)
                        words.append(0)
                    else:
                        words.append(cuda_launches.pointer_to(x))
        self._words = (ctypes.c_uint64 * len(words))(*words)
        # A launch takes a pointer to each of its parameters.
        self._table = ctypes.addressof(self._words) + 8 * np.arange(len(words), dtype=np.uint64)
        table, stream = self._table.ctypes.data, context.stream
        self._launches = [
            (f.handle, blocks, 1, 1, f.threads, 1, 1, f.shared_bytes, stream, table + 8 * word, 0)
            for f, blocks, word in grids
        ]
        self._numbers, self._patches = list(patches), list(patches.values())
        self._pointers = [0] * len(patches)  # The words are patched with these now.
        self._stale: set[int] = set()  # The nodes of these grids hold other addresses.
        self._graph: _Graph | None = None
        self._has_run = False

    def __call__(self, memories: Sequence[Any]) -> None:
        pointers = [memories[number].pointer for number in self._numbers]
        if pointers != self._pointers:
            self._fill(pointers)
        context = self._context
        with context:
            # A graph is quicker to launch than even one kernel, but it is costly to make.
            if self._has_run and self._graph is None:
                self._graph = _Graph(context, self._launches, self._overlaps)
                self._stale.clear()
            if self._graph:
                self._graph.launch(self._stale)
                self._stale.clear()
                return
            for launch in self._launches:
                [status] = context.api.cuLaunchKernel(*launch)
                if status:
                    raise failure("cuLaunchKernel", status)
        self._has_run = True

    def _fill(self, pointers: list[int]) -> None:
        words, held, stale = self._words, self._pointers, self._stale
        for n, pointer in enumerate(pointers):
            if pointer != held[n]:
                held[n] = 0  # An interrupt then leaves it to be patched again.
                for word, offset, grid in self._patches[n]:
                    words[word] = pointer + offset
                    stale.add(grid)
                held[n] = pointer


class _Graph:
    """A chain of kernel nodes. The context is current in its methods."""

    def __init__(self, context: Context, launches: Sequence[Any], overlaps: bool) -> None:
        self._api, self._stream = api, _ = context.api, context.stream
        # An update names its node in the graph that was instantiated, so both are kept.
        graph = call(api, "cuGraphCreate", 0)
        weakref.finalize(self, context.retire, partial(api.cuGraphDestroy, graph)).atexit = False
        self._nodes: list[tuple[Any, Any]] = []
        for function, blocks, _, _, threads, _, _, shared_bytes, _, parameters, _ in launches:
            node = api.CUDA_KERNEL_NODE_PARAMS()
            node.func, node.sharedMemBytes, node.kernelParams = function, shared_bytes, parameters
            node.gridDimX, node.gridDimY, node.gridDimZ = blocks, 1, 1
            node.blockDimX, node.blockDimY, node.blockDimZ = threads, 1, 1
            self._nodes.append((call(api, "cuGraphAddKernelNode", graph, None, 0, node), node))
        edge, handles = api.CUgraphEdgeData(), [handle for handle, _ in self._nodes]
        if overlaps:
            edge.from_port = api.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            edge.type = int(api.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        if count := len(handles) - 1:
            edges = handles[:-1], handles[1:], [edge] * count
            call(api, "cuGraphAddDependencies", graph, *edges, count)
        self._executable = call(api, "cuGraphInstantiate", graph, 0)
        destroy = partial(api.cuGraphExecDestroy, self._executable)
        weakref.finalize(self, context.retire, destroy).atexit = False

    def launch(self, stale: Iterable[int]) -> None:
        """Updates stale nodes and launches. An update need not wait for earlier launches."""
        api, executable = self._api, self._executable
        for number in stale:
            [status] = api.cuGraphExecKernelNodeSetParams(executable, *self._nodes[number])
            if status:
                raise failure("cuGraphExecKernelNodeSetParams", status)
        [status] = api.cuGraphLaunch(executable, self._stream)
        if status:
            raise failure("cuGraphLaunch", status)
