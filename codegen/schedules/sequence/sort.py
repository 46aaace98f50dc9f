"""This module emits a sort inside a sequence. Its rows are short, so it sorts them by insertion."""

import math

from refc.codegen.schedules.sequence.nests import Reader
from refc.codegen.schedules.sequence.storage import Storage
from refc.dialects import linalg
from refc.dialects.scalar.expression import Scalar, maximum


def emit_sort(storage: Storage, op: linalg.Sort) -> None:
    if not op.type.is_static:
        raise op.error("has a dynamic size, so it cannot be part of a sequence")
    b, shape = storage.b, op.type.static_shape
    length, step = shape[op.dimension], math.prod(shape[op.dimension + 1 :])
    sources = list(map(storage.give_pointer, op.ins))
    targets = [storage.hold(result, storage.new_buffer(result, op)) for result in op.results]
    if 0 in shape:
        return

    with b.loop("row", 0, math.prod(shape) // length) as row, b.loop("k", 0, length) as k:
        start = b.named(row // step * step * length + row % step, "start")
        news, hole = [b.load(x, start + k * step) for x in sources], b.variable(k, "hole")

        def goes_further() -> Scalar:
            at = hole.get()
            olds = [b.load(x, start + maximum(at - 1, 0) * step) for x in targets]
            return (at > 0) & Reader(storage).resolve([op.precedes(news, olds)], {})[0]

        with b.while_loop(goes_further):
            at = hole.get()
            for target in targets:
                b.store(target, start + at * step, b.load(target, start + (at - 1) * step))
            hole.set(at - 1)
        for target, new in zip(targets, news, strict=True):
            b.store(target, start + hole.get() * step, new)
