"""A stand-in for libcuda, beneath the real cuda-bindings. Its kernels run on the emulator.

It keeps the driver API's rules strictly. Each stream runs as late as it may, so that a missing wait
or an early free shows. A process that has installed it can never use the real library.
"""

import ctypes
import inspect
import itertools
import subprocess
import threading
from collections import deque
from functools import cache, partial

import numpy as np

from refc.runtime.gpu.cuda import nvrtc
from refc.runtime.gpu.cuda.overlap import PROLOGUE
from refc.runtime.gpu.cuda_emulator.compiler import compiler
from refc.runtime.gpu.cuda_emulator.kernels import EmulatedKernel, Grid

OUT_OF_MEMORY, NO_DEVICE, INVALID_IMAGE, ILLEGAL_ADDRESS, UNKNOWN = 2, 100, 200, 700, 999
NOT_READY = 600
TOTAL_BYTES = 1 << 30
_CONTEXT, _LEGACY, _POOL = 0xC0, 1, 0x90
_PROGRAMMATIC = 0x01_00_01  # an edge's type, and its two ports
_NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtxPush")
_SHIM = b"""
void* (*look_up)(const char*);
extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, long, void*) {
    *function = look_up(name);
    return 0;
}
"""
int32, word = ctypes.c_int32, ctypes.c_uint64
_emulated = cache(EmulatedKernel)


def _put(address, value, type=word):
    type.from_address(address).value = value


class _Node(ctypes.Structure):
    """The start of a CUDA_KERNEL_NODE_PARAMS."""

    _fields_ = (("function", word), ("sizes", int32 * 7), ("parameters", word), ("extra", word))


class _Stream:
    def __init__(self):
        self.pending, self.done = deque(), 0

    def mark(self):
        """A function that runs all that the stream has been given so far."""
        return partial(self._run_until, self.done + len(self.pending))

    def _run_until(self, count):
        while self.done < count:
            self.done += 1
            self.pending.popleft()()


def _aligned(size):
    spacious = np.empty(size + 256, np.uint8)
    array = spacious[-spacious.ctypes.data % 256 :][:size]
    array[: 1 << 20] = 0xAB  # the rest of a large block need never be touched
    return array


class MockCuda:
    """Each function has libcuda's parameters, with C types where they are not 64 bits wide."""

    def __init__(self, folder):
        self.version, self.capability = 13000, (9, 0)
        self.has_pools, self.broken_rules, self.failures = True, [], {}
        self.memory, self.modules, self.graphs, self.executables = {}, {}, {}, {}
        self.sources = {}  # by the image that NVRTC made of each
        self.checks_pointers = True  # that kernels are given
        self._pinned, self._events, self._streams = {}, {}, {_LEGACY: _Stream()}
        self._limits, self._chained, self._lock = {}, set(), threading.RLock()
        self._handles, self._thread = itertools.count(1000), threading.local()
        self._install(folder / "libcuda.so.1")

    def _install(self, path):
        flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-x", "c++", "-"]
        subprocess.run([*compiler(), *flags], input=_SHIM, check=True)
        self._functions = {name: self._exported(name) for name in dir(self) if name[:2] == "cu"}
        addresses = {
            name.encode(): ctypes.cast(function, ctypes.c_void_p).value
            for name, function in self._functions.items()
        }
        self._look_up = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(addresses.get)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(str(path)), "look_up")
        slot.value = ctypes.cast(self._look_up, ctypes.c_void_p).value
        real_image = nvrtc.image

        def image(source, architecture):
            self.sources[made := real_image(source, architecture)] = source
            return made

        nvrtc.image = image

    def _exported(self, name):
        function = getattr(self, name)

        def checked(*arguments):
            try:
                assert name.startswith(_NEED_NO_CONTEXT) or self.depth, "no context is current"
                with self._lock:
                    return self.failures.get(name) or function(*arguments) or 0
            except Exception as error:
                self.broken_rules.append(f"{name}: {error!r}")
                return UNKNOWN

        parameters = inspect.signature(function).parameters.values()
        types = [word if p.annotation is p.empty else p.annotation for p in parameters]
        return ctypes.CFUNCTYPE(int32, *types)(checked)

    @property
    def depth(self):
        """Of this thread's stack of contexts."""
        return getattr(self._thread, "depth", 0)

    def _new(self, table, value, address):
        table[handle := next(self._handles)] = value
        _put(address, handle)

    def _enqueue(self, stream, work):
        self._streams[stream or _LEGACY].pending.append(work)

    def _require_within(self, table, pointer, size):
        is_held = any(at <= pointer <= at + x.size - size for at, x in table.copy().items())
        assert is_held or not self.checks_pointers, "that memory is not allocated"

    def finish(self):
        """Runs every stream."""
        with self._lock:
            for stream in list(self._streams.values()):
                stream.mark()()

    def cuInit(self, flags: int32):
        assert flags == 0

    def cuDriverGetVersion(self, version):
        _put(version, self.version, int32)

    def cuDeviceGetCount(self, count):
        _put(count, 1, int32)

    def cuDeviceGet(self, device, ordinal: int32):
        _put(device, ordinal, int32)

    def cuDeviceGetName(self, name, length: int32, device: int32):
        ctypes.memmove(name, b"Mock GPU\0", 9)

    def cuDeviceGetAttribute(self, value, attribute: int32, device: int32):
        major, minor = self.capability
        known = {1: 1024, 97: 227 << 10, 75: major, 76: minor, 115: self.has_pools}
        _put(value, known[attribute], int32)

    def cuDeviceTotalMem(self, size, device: int32):
        _put(size, TOTAL_BYTES)

    def cuDevicePrimaryCtxRetain(self, context, device: int32):
        _put(context, _CONTEXT)

    def cuCtxPushCurrent(self, context):
        assert context == _CONTEXT
        self._thread.depth = self.depth + 1

    def cuCtxPopCurrent(self, context):
        self._thread.depth -= 1

    def cuThreadExchangeStreamCaptureMode(self, mode):
        assert threading.current_thread() is not threading.main_thread()

    # Streams and events

    def cuStreamCreate(self, stream, flags: int32):
        assert flags == 1, "a blocking stream would be in order with the legacy one"
        self._new(self._streams, _Stream(), stream)

    def cuStreamSynchronize(self, stream):
        self._streams[stream].mark()()

    def cuStreamQuery(self, stream):
        return NOT_READY if self._streams[stream].pending else 0

    def cuEventCreate(self, event, flags: int32):
        self._new(self._events, [], event)

    def cuEventRecord(self, event, stream):
        self._events[event] = [self._streams[stream].mark()]

    def cuCtxRecordEvent(self, context, event):
        self._events[event] = [stream.mark() for stream in self._streams.values()]

    def cuStreamWaitEvent(self, stream, event, flags: int32):
        for mark in self._events[event]:
            self._enqueue(stream, mark)

    def cuEventSynchronize(self, event):
        for mark in self._events[event]:
            mark()

    def cuEventElapsedTime(self, milliseconds, start, end):
        """Each step of the stream takes a millisecond."""
        [first], [last] = self._events[start], self._events[end]
        _put(milliseconds, last.args[0] - first.args[0], ctypes.c_float)

    # Memory

    def cuMemPoolCreate(self, pool, kind):
        assert self.has_pools and list((int32 * 4).from_address(kind)) == [1, 0, 1, 0]
        _put(pool, _POOL)

    def cuMemPoolSetAttribute(self, pool, attribute: int32, value):
        assert (pool, attribute) == (_POOL, 4) and word.from_address(value).value < TOTAL_BYTES

    def cuMemPoolTrimTo(self, pool, size):
        assert pool == _POOL

    def cuMemAlloc(self, pointer, size):
        assert size > 0
        if size + sum(x.size for x in self.memory.copy().values()) > TOTAL_BYTES:
            return OUT_OF_MEMORY
        array = _aligned(size)
        self.memory[array.ctypes.data] = array
        return _put(pointer, array.ctypes.data)

    def cuMemAllocFromPoolAsync(self, pointer, size, pool, stream):
        assert (pool, stream) == (_POOL, _LEGACY)
        return self.cuMemAlloc(pointer, size)

    def cuMemFree(self, pointer):
        assert not self.has_pools, "it waits for the whole device"
        del self.memory[pointer]

    def cuMemFreeAsync(self, pointer, stream):
        assert self.has_pools
        self._enqueue(stream, partial(self.memory.pop, pointer))

    def cuMemHostAlloc(self, pointer, size, flags: int32):
        array = _aligned(size)
        self._pinned[array.ctypes.data] = array
        _put(pointer, array.ctypes.data)

    def _copy(self, targets, target, sources, source, size, stream):
        def run():
            self._require_within(targets, target, size)
            self._require_within(sources, source, size)
            ctypes.memmove(target, source, size)

        self._enqueue(stream, run)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy(self.memory, target, self._pinned, source, size, stream)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy(self._pinned, target, self.memory, source, size, stream)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy(self.memory, target, self.memory, source, size, stream)

    # Kernels

    def cuModuleLoadData(self, module, image):
        alike = [x for x in self.sources.copy() if ctypes.string_at(image, 64) == x[:64]]
        is_ptx = not alike[0].startswith(b"\x7fELF")
        given = ctypes.string_at(image) + b"\0" if is_ptx else None
        [found] = [x for x in alike if x == (given or ctypes.string_at(image, len(x)))]
        self._new(self.modules, self.sources[found], module)

    def cuModuleGetFunction(self, function, module, name: ctypes.c_char_p):
        assert b" %s(" % name in self.modules[module]
        _put(function, module)

    def cuFuncSetAttribute(self, function, attribute: int32, value: int32):
        assert attribute == 8 and value <= 227 << 10
        self._limits[function] = value

    def cuModuleUnload(self, module):
        del self.modules[module]

    def _grid(self, function, sizes, parameters, extra):
        """A function that runs it, with the values that its parameters have now."""
        blocks, grid_y, grid_z, threads, block_y, block_z, shared = sizes
        assert (grid_y, grid_z, block_y, block_z, extra) == (1, 1, 1, 1, 0)
        assert blocks > 0 and 0 < threads <= 1024
        assert shared <= self._limits.get(function, 48 << 10)
        declared = self.modules[function].partition(b"refc_kernel(")[2].partition(b")")[0]
        is_pointer = [b"*" in parameter for parameter in declared.split(b",")]
        given = (word * len(is_pointer)).from_address(parameters)
        values = [word(word.from_address(at).value) for at in given]

        def run():
            for value in itertools.compress(values, is_pointer):
                self._require_within(self.memory, value.value, 0)
            pointers = (word * len(values))(*map(ctypes.addressof, values))
            kernel = _emulated(self.modules[function].replace(PROLOGUE, b""), threads, shared)
            kernel.run(Grid(blocks, ctypes.addressof(pointers)), range(blocks))

        run.waits = PROLOGUE in self.modules[function]
        return run

    def cuLaunchKernel(
        self, function, blocks: int32, grid_y: int32, grid_z: int32, threads: int32,
        block_y: int32, block_z: int32, shared: int32, stream, parameters, extra,
    ):  # fmt: skip
        sizes = (blocks, grid_y, grid_z, threads, block_y, block_z, shared)
        self._enqueue(stream, self._grid(function, sizes, parameters, extra))

    # A graph is its nodes by handle. They must be a chain, in the order in which they came.

    def _node(self, address):
        node = _Node.from_address(address)
        return self._grid(node.function, node.sizes, node.parameters, node.extra)

    def cuGraphCreate(self, graph, flags: int32):
        self._new(self.graphs, {}, graph)

    def cuGraphAddKernelNode(self, node, graph, before, count, parameters):
        assert count == 0
        self._new(self.graphs[graph], self._node(parameters), node)

    def cuGraphAddDependencies(self, graph, firsts, seconds, kinds, count):
        nodes = self.graphs[graph]
        starts, ends, kinds = (
            list((word * count).from_address(x)) for x in (firsts, seconds, kinds)
        )
        assert list(zip(starts, ends, strict=True)) == list(itertools.pairwise(nodes))
        for end, kind in zip(ends, kinds, strict=True):
            assert kind == 0 or (kind == _PROGRAMMATIC and nodes[end].waits), "it would race"
        self._chained.add(graph)

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        assert graph in self._chained or len(self.graphs[graph]) == 1
        self._new(self.executables, dict(self.graphs[graph]), executable)

    def cuGraphExecKernelNodeSetParams(self, executable, node, parameters):
        assert node in self.executables[executable]
        assert any(node in graph for graph in self.graphs.values()), "its graph is destroyed"
        self.executables[executable][node] = self._node(parameters)

    def cuGraphLaunch(self, executable, stream):
        for work in self.executables[executable].values():
            self._enqueue(stream, work)

    def cuGraphDestroy(self, graph):
        del self.graphs[graph]

    def cuGraphExecDestroy(self, executable):
        del self.executables[executable]
