import gc
import random
import sys
import weakref
from collections import OrderedDict

import pytest

import refc
from tests.with_torch import assert_same, module_of

SCALE = 1.0


def tensor_changes(torch):
    def set_data(make):
        return lambda x: setattr(x, "data", make(x.detach()))

    return [
        set_data(lambda x: x.clone()),
        set_data(lambda x: x.transpose(0, -1)),
        set_data(lambda x: x[:-1] if len(x) > 2 else x.repeat_interleave(2, 0)),
        set_data(lambda x: x.double() if x.dtype is torch.float32 else x.float()),
        set_data(lambda x: x._neg_view()),
        lambda x: x.add_(1),
        lambda x: x.set_(torch.ones_like(x)),
        lambda x: x.share_memory_(),
        lambda x: torch.utils.swap_tensors(x, torch.ones_like(x)),
        lambda x: x.requires_grad_().requires_grad_(False),
        lambda x: None,
    ]


@pytest.mark.parametrize("has_tripwire", [True, False])
def test_a_guard_agrees_with_asking_each_tensor(has_tripwire, torch, monkeypatch):
    from refc.frontends.torch import tripwires, watch, weights

    assert tripwires._tensor_offsets()
    if not has_tripwire:
        monkeypatch.setattr(tripwires, "_tensor_offsets", lambda: None)
    depths = {"layout": watch._type_of, "address": weights._placement_of}
    depths["version"] = weights._version_of
    rng, changes = random.Random(0), tensor_changes(torch)
    for depth, describe in [*depths.items()] * 40:
        tensors = [torch.ones([3] * rank) for rank in (1, 2, 5, 6)]
        guard, before = tripwires.TensorGuard(tensors, describe, depth), [*map(describe, tensors)]
        for _ in range(3):
            rng.choice(changes)(rng.choice(tensors))
            assert guard.holds(tensors) == ([*map(describe, tensors)] == before)


def test_an_unchanged_module_costs_no_question_to_a_tensor_or_a_dictionary(torch, monkeypatch):
    from refc.frontends.torch import tripwires, watch

    model, x = (
        torch.nn.Sequential(*(torch.nn.Conv2d(2, 2, 2) for _ in "ab")),
        torch.ones(1, 2, 4, 4),
    )
    model.to(memory_format=torch.channels_last)
    for packs in (False, True):
        fast = refc.jit(model, target="reference", pack_weights=packs)
        fast(x)
        with monkeypatch.context() as patch:
            patch.delattr(tripwires.TensorGuard, "_arm")
            patch.delattr(watch.Watch, "_watch")
            assert_same(torch, fast, model, x)


@pytest.mark.parametrize("has_versions", [True, False])
def test_a_watch_sees_each_change_among_those_that_do_not_count(has_versions, torch, monkeypatch):
    from refc.frontends.torch import watch

    monkeypatch.setattr(watch, "has_versions", lambda: has_versions)
    cell, rng = 0, random.Random(0)

    def set_cell():
        nonlocal cell
        cell += 1

    model = module_of(torch, lambda self: (cell, SCALE), n=0, empty=[], table={"a": 0})
    model.ordered, type(model).shared = OrderedDict(a=0, b=1), 0
    names = {id(model): ["forward", "n", "empty", "table", "ordered", "shared"]}
    changes = [
        set_cell,
        lambda: monkeypatch.setattr(sys.modules[__name__], "SCALE", SCALE + 1),
        lambda: setattr(model, "n", model.n + 1),
        lambda: setattr(type(model), "shared", model.shared + 1),
        lambda: model.empty.pop() if model.empty else model.empty.append(1),
        lambda: model.table.update(a=model.table["a"] + 1),
        lambda: model.ordered.move_to_end(next(iter(model.ordered))),
        lambda: model.register_forward_hook(print),
    ]
    for change in changes * 4:
        watching = watch.Watch([model], names)
        for _ in range(rng.randrange(3)):
            for owner in rng.sample([model, type(model), sys.modules[__name__]], 2):
                monkeypatch.setattr(owner, "unread", rng.random(), raising=False)
            assert watching.holds()
        change()
        assert not watching.holds()


def test_a_replaced_weight_is_freed_without_another_call(torch):
    model, x = torch.nn.Linear(3, 3), torch.ones(3)
    fast = refc.jit(model, target="reference")
    fast(x), fast(x)
    storage = weakref.ref(model.weight.untyped_storage())
    model.weight.data = torch.ones(3, 3)
    gc.collect()
    assert storage() is None
    assert_same(torch, fast, model, x)


def test_tensors_alone_get_the_form_that_a_walk_gives(torch):
    from refc.frontends.torch.trees import Arguments

    x, y = torch.ones(2, 3), torch.nn.Parameter(torch.ones(2, 3))
    quick, walked = (Arguments((x, z), {"b": x, "a": x}) for z in (x, y))
    assert (quick.kind, quick.sizes) == (walked.kind, walked.sizes)
    assert [*map(list, quick.objects)] == [*map(list, walked.objects)]
