"""The schedule for a scatter whose updates may collide. It keeps their order, and needs no atomics.

Each workgroup owns the targets that hash to it. Its threads look at a batch of updates together,
one each, and mark those that it owns. Then they apply the marked ones in order, sharing out the
window.
"""

from refc.codegen.machine import Gpu
from refc.codegen.schedules.body import Body, stride
from refc.codegen.schedules.gpu.runs import Runs, contiguous_last
from refc.codegen.schedules.gpu.workgroups import (
    BUSY_THREADS,
    Workgroups,
    estimated_points,
    points_in,
    power_of_two,
    powers_of_two,
)
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import ELEMENTS, INDEX
from refc.dialects.scalar.expression import ZERO, Index, apply, constant

_U32 = ELEMENTS["ui32"]
_FEW_UPDATES = 256
_MOST_OWNERS = 128
_GOLDEN = 0x9E3779B1  # multiplying by it spreads addresses of any stride over the high bits


def suits(body: Body, gpu: Gpu) -> bool:
    """Most of its loops are ordered, and a workgroup has the threads to fill a word of marks."""
    if gpu.threads < 32:
        return False
    is_narrow = estimated_points(body.parallel) < BUSY_THREADS // 8
    return not body.steps and is_narrow and estimated_points(body.ordered) >= _FEW_UPDATES


def emit(groups: Workgroups, body: Body) -> None:
    groups.choose_threads(powers_of_two(32, groups.gpu.threads))  # the marks fill words
    b, thread, threads = groups.b, groups.thread, groups.threads
    address = body.stores[0].place.address
    # The loops of a window move every target alike, so they have no say in who owns it.
    alike = [loop for loop in body.parallel if stride(address, loop) is not None]
    window = Runs(contiguous_last(alike, body.roots))
    batches = Runs(tuple(loop for loop in body.parallel if loop not in alike))
    updates, wanted = Runs(body.ordered), _MOST_OWNERS / max(estimated_points(batches.loops), 1)
    owners = power_of_two(min(wanted, estimated_points(body.ordered) / 32), 2, _MOST_OWNERS)
    owners = groups.choices.pick("owners", owners, powers_of_two(2, 4 * _MOST_OWNERS))
    groups.need_tasks(batches.count * owners)
    marks, words = (
        groups.shared(_U32, threads, "marks"),
        groups.shared(_U32, threads // 32, "words"),
    )
    [batch] = batches.at(Point(b), groups.task // owners)

    def owner_of(update: Index) -> Index:
        [point] = updates.at(batch.at(alike, [ZERO] * len(alike)), update)
        hashed = point.evaluate([address])[0].to(_U32) * _GOLDEN
        return (hashed >> (33 - owners.bit_length())).to(INDEX)

    total = points_in(body.ordered) * (groups.task < batches.count * owners).to(INDEX)
    with b.loop("first", 0, total, threads) as first:
        mark = b.variable(constant(0, _U32), "mark")
        with b.when(first + thread < updates.count):
            mark.set(owner_of(first + thread).eq(groups.task % owners).to(_U32))
        b.store(marks, thread, mark.get())
        groups.barrier()
        with b.when(thread < threads // 32):
            bits = b.variable(constant(0, _U32), "bits")
            with b.loop("bit", 0, 32) as bit:
                bits.set(bits.get() << 1 | b.load(marks, thread * 32 + bit))
            b.store(words, thread, bits.get())
        groups.barrier()
        with b.when(thread < window.count), b.loop("word", 0, threads // 32) as word:
            left = b.variable(b.load(words, word), "left")
            with b.as_long_as(lambda: left.get().ne(0)):
                ahead = b.named(apply("leading_zeros", left.get()), "ahead")
                left.set(left.get() ^ (constant(1 << 31, _U32) >> ahead))
                [update] = updates.at(batch, first + word * 32 + ahead.to(INDEX))
                with b.loop("j", thread, window.count, threads) as j:
                    window.at(update, j)[0].store(body.stores)
