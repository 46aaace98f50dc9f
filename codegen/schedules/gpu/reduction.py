"""The schedule for reductions and thin products: a team for each bundle of results."""

from refc.codegen.schedules.body import Body
from refc.codegen.schedules.gpu.accesses import store_together, with_loads
from refc.codegen.schedules.gpu.bundles import SHORT, divide
from refc.codegen.schedules.gpu.folds import Fold, fold_of
from refc.codegen.schedules.gpu.runs import read_by
from refc.codegen.schedules.gpu.tallies import Tally
from refc.codegen.schedules.gpu.workgroups import FULL_THREADS, Workgroups
from refc.codegen.schedules.sizes import estimated_points
from refc.codegen.schedules.vectors import Point
from refc.dialects.scalar.expression import ONE, TRUE, ZERO, constant


def choose(body: Body) -> Fold | None:
    """Short ones gain only wide loads here, which are worth their code if there are very many."""
    steps, results = estimated_points(body.ordered), estimated_points(body.parallel)
    is_worth_it = steps > SHORT or steps * results >= 4 * FULL_THREADS
    return fold_of(body, body.stored) if is_worth_it else None


def emit(groups: Workgroups, body: Body, fold: Fold) -> None:
    b, (bundles, team, runs, batch) = groups.b, divide(groups, body, fold)
    team.need_rounds(2)
    place, is_wanted = team.place(team.number)
    points = [bundles.point(Point(b), place, constant(n)) for n in range(bundles.size)]
    tally = Tally(team, fold, bundles.size)
    with b.when(team.in_round(0)):
        tally.add_up(points, runs, batch)
    tally.take_pieces(team.piece.eq(0))
    is_last_round = team.in_round(1) & team.piece.eq(0)

    # The barriers stay outside the branches on the round, since PoCL miscompiles them inside.
    if tally.parts == 1 and (bundles.size == 1 or (team.size == 1 and team.pieces is ONE)):
        totals, is_first = tally.merged(), team.member.eq(0)
        tally.leave_piece(team.number, ZERO, totals[0], is_first)
        with b.when(is_last_round & is_wanted & is_first):
            points = list(map(fold.concluded, points, totals))
            store_together(with_loads(points, read_by(body.stores)), body.stores)
        return
    # Each thread concludes other results than it added up, so that the epilogue is written once.
    tally.post()
    slots = constant(team.count * bundles.size)
    with groups.each("slot", slots, groups.thread, constant(groups.threads)) as slot:
        n, number = (b.named(x, "i") for x in (slot // team.count, slot % team.count))
        total, (place, is_wanted) = tally.posted(number, n), team.place(number)
        tally.leave_piece(number, n, total, TRUE)
        with b.when(is_last_round & is_wanted):
            fold.concluded(bundles.point(Point(b), place, n), total).store(body.stores)
