"""This module holds one GPU kernel under construction: its launch, and what threads do together."""

from collections.abc import Collection
from typing import Any

from refc.codegen.builder import KernelModule
from refc.codegen.choices import Choices
from refc.codegen.machine import Gpu
from refc.codegen.schedules.dispatch import Dispatch
from refc.codegen.schedules.gpu.access.distribution import CyclicDistribution
from refc.codegen.schedules.gpu.rounding import log2, powers_of_two
from refc.dialects import flow, kernel
from refc.dialects.core.op import Value
from refc.dialects.core.types import ELEMENTS, I32, INDEX, ElementType
from refc.dialects.kernel import workgroup
from refc.dialects.scalar.expression import ONE, Index, Scalar, captured, constant, maximum

_U32, _U64 = ELEMENTS["ui32"], ELEMENTS["ui64"]


class GpuDispatch(Dispatch):
    """A dispatch whose schedule sets `threads`, `tasks` and `rounds`.

    Each round launches `tasks` workgroups of `threads` threads. Within the kernel, `round`, `task`
    and `thread` say which of them is running.
    """

    def __init__(
        self, executable: flow.Executable, module: KernelModule, gpu: Gpu, choices: Choices
    ) -> None:
        super().__init__(executable, module, choices, ["round"])
        self.gpu, [self.round] = gpu, self.counters
        self.threads, self.tasks, self.rounds = gpu.threads, ONE, ONE
        # If this is set, the compiler must leave registers for so many workgroups to share a
        # multiprocessor. It is the second argument of CUDA's `__launch_bounds__`.
        self.resident = 0
        self.most_threads = max(gpu.threads, gpu.most_threads)
        thread = self.b.insert(workgroup.Thread.build(INDEX)).result
        thread.name_hint = "thread"
        self.thread = captured(thread)

    def choose_threads(self, legal: Collection[int] = (), default: int = 0) -> None:
        """Sets the workgroup's size. Without `legal`, it is a power of two up to `gpu.threads`."""
        legal = legal or powers_of_two(1, self.gpu.threads)
        options = (n for n in powers_of_two(workgroup.WARP, max(legal)) if n in legal)
        default = min(default or self.gpu.threads, max(legal))
        self.threads = self.choices.pick("workgroup-size", default, options, legal)

    def need_tasks(self, count: Index) -> None:
        self.tasks = maximum(self.tasks, count)

    @property
    def global_thread(self) -> Index:
        """The running thread's number among all threads of the grid."""
        return self.task * self.threads + self.thread

    @property
    def over_threads(self) -> CyclicDistribution:
        """The distribution of a loop over the threads of one workgroup."""
        return CyclicDistribution(self.b, self.thread, constant(self.threads))

    def shared(self, element: ElementType, count: int, name: str, **fields: Any) -> Value:
        """Allocates an array in the workgroup's shared memory."""
        op = workgroup.Shared.build(kernel.PointerType(element), count=count, **fields)
        op.location, op.result.name_hint = self.b.location, name
        assert self.b.body.first_op
        self.b.body.insert_op_before(op, self.b.body.first_op)
        return op.result

    def barrier(self) -> None:
        if self.threads > 1:
            self.b.insert(workgroup.Barrier.build())

    @property
    def subgroup(self) -> int:
        """The number of threads that can shuffle together, once the workgroup's size is set."""
        is_whole = self.threads % max(self.gpu.subgroup, self.gpu.widest_subgroup) == 0
        return self.gpu.subgroup if is_whole else 1

    def shuffle_xor(self, value: Scalar, distance: int) -> Scalar:
        """Returns the value, of 32 or 64 bits, that thread `thread ^ distance` has."""
        if value.type.bits == 64:
            bits = value.bitcast(_U64)
            low, high = (self.shuffle_xor(x.to(_U32), distance) for x in (bits, bits >> 32))
            return (high.to(_U64) << 32 | low.to(_U64)).bitcast(value.type)
        own, apart = self.b.emit(value), self.b.emit(constant(distance, I32))
        op = workgroup.Exchange.build(value.type, value=own, distance=apart)
        return captured(self.b.insert(op).result)

    def all_reduce_or(self, bits: Scalar) -> Scalar:
        """Returns the `or` of an integer over the workgroup. Every thread must run this once."""
        b, subgroups = self.b, self.threads // self.subgroup
        ballots = self.shared(bits.type, subgroups, "ballots")
        for level in range(log2(self.subgroup)):
            bits |= self.shuffle_xor(bits, 1 << level)
        with b.when((self.thread % self.subgroup).eq(0)):
            b.store(ballots, self.thread // self.subgroup, bits)
        self.barrier()
        found = b.variable(constant(0, bits.type), "found")
        with b.loop("other", 0, subgroups) as other:
            found.set(found.get() | b.load(ballots, other))
        return found.get()

    def finish(self, name: str) -> None:
        bounds = {"resident": self.resident} if self.resident else {}
        self.finish_with(
            name, self.tasks, self.rounds, threads_in=None, threads=self.threads, **bounds
        )
