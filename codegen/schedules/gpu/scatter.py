"""The schedule for a scatter whose updates may collide. It keeps their order, and needs no atomics.

The first rounds sort the updates by target, and then by their own order. In the last, the threads
of each target's first update own that target, one for each run of the window, and apply them all.
"""

from refc.codegen.schedules.body import Body, stride
from refc.codegen.schedules.gpu.network import Network, Place, by_keys
from refc.codegen.schedules.gpu.runs import Runs, contiguous_last, read_by
from refc.codegen.schedules.gpu.workgroups import FULL_THREADS, Workgroups
from refc.codegen.schedules.sizes import estimated_points
from refc.codegen.schedules.vectors import Point
from refc.dialects.core.types import ELEMENTS, I32, INDEX
from refc.dialects.scalar.expression import ZERO, Scalar, ceil_div, minimum, product, select
from refc.dialects.scalar.indices import unravel

_U32 = ELEMENTS["ui32"]
_FEW_UPDATES = 32  # that a thread applies sooner than they are sorted


def suits(body: Body) -> bool:
    """It has many ordered updates, and too few parallel points to fill a GPU."""
    is_narrow = estimated_points(body.parallel) < FULL_THREADS // 2
    return not body.steps and is_narrow and estimated_points(body.ordered) > _FEW_UPDATES


def emit(groups: Workgroups, body: Body) -> None:
    b, address, updates = groups.b, body.stores[0].place.address, Runs(body.ordered)
    # The loops of a window move every target alike, so they have no say in who owns it.
    alike = [loop for loop in body.parallel if stride(address, loop) is not None]
    window = Runs.widest(contiguous_last(alike, body.roots), body.roots).as_chosen(groups.choices)
    batches = Runs(tuple(loop for loop in body.parallel if loop not in alike))

    def keys_at(place: Place) -> list[Scalar]:
        """Targets whose addresses agree in 32 bits share an owner, which does no harm."""
        [batch] = batches.points(Point(b).at(alike, [ZERO] * len(alike)), place.row)
        return [updates.points(batch, place.position)[0].evaluate([address])[0].to(_U32)]

    network = Network(groups, batches.count, updates.count, [_U32], is_followed=True)
    network.sort(keys_at, by_keys)

    counts, (numbers, keys) = [batches.count, updates.count, window.count], network.kept
    # Every round starts all the tasks, so the last makes do with few.
    groups.need_tasks(
        minimum(ceil_div(product(counts), groups.threads), FULL_THREADS // groups.threads)
    )
    first = groups.task * groups.threads + groups.thread
    total = select(groups.round.eq(network.rounds), product(counts), 0)
    with b.loop("number", first, total, groups.tasks * groups.threads) as number:
        row, start, run = (b.named(i, "i") for i in unravel(number, counts))
        [batch], base = batches.points(Point(b), row), row * updates.count
        key, before = b.load(keys, base + start), b.load(keys, base + start - 1, 1, start > 0)
        goes_on = b.variable(start.eq(0) | key.ne(before), "goes_on")
        at = b.variable(start.to(I32), "at")
        with b.while_loop(goes_on.get):
            now = at.get()
            has_next = now + 1 < updates.count.to(I32)
            update = b.load(numbers, base + now.to(INDEX)).to(INDEX)
            goes_on.set(has_next & b.load(keys, base + now.to(INDEX) + 1, 1, has_next).eq(key))
            at.set(now + 1)
            [point] = updates.points(batch, update)
            window.store(window.at(point, run, read_by(body.stores)), body.stores)
