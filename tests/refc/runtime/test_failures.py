"""What a call that fails, or is interrupted, leaves of a module's state and of the threads."""

import gc
import itertools
import sys
import threading

import numpy as np
import pytest

import refc
from refc.abi import processors, thread_pool
from refc.runtime.cpu.pool import Pool
from tests.gpus import device_for
from tests.support import after, op_names

V, ROW, INT = "tensor<4xi32>", "tensor<1xi32>", "tensor<i32>"
UPDATE = f"%new = stablehlo.dynamic_update_slice %old, %row, %at : ({V}, {ROW}, {INT}) -> {V}"
STORE = f"util.global.store %new, @table : {V}"


def check(tensor):
    """It fails if the first element is negative."""
    return f"""%c0 = arith.constant 0 : index
      %zero = arith.constant 0 : i32
      %first = tensor.extract {tensor}
      %ok = arith.cmpi sge, %first, %zero : i32
      cf.assert %ok, "negative" """


OF_ROW, OF_NEW = check(f"%row[%c0] : {ROW}"), check(f"%new[%c0] : {V}")
BODIES = {
    "a check after the update": f"{UPDATE} {OF_ROW} {STORE}",
    "a check after the store": f"{UPDATE} {STORE} {OF_ROW}",
    "a check of the update": f"{UPDATE} {OF_NEW} {STORE}",
    "a check of a value that replaces it": f"""
        %rest = stablehlo.constant dense<1> : tensor<3xi32>
        %new = stablehlo.concatenate %row, %rest, dim = 0 : ({ROW}, tensor<3xi32>) -> {V}
        {OF_NEW} {STORE}""",
    "a check in a loop": f"""%from = arith.constant 0 : index
        %step = arith.constant 1 : index
        %to = arith.constant 2 : index
        %last = scf.for %n = %from to %to step %step iter_args(%was = %old) -> ({V}) {{
          {UPDATE.replace("%old", "%was")} {OF_NEW}
          scf.yield %new : {V}
        }}
        util.global.store %last, @table : {V}""",
    "a custom call": f"""{UPDATE}
        stablehlo.custom_call @refuse_negative(%row) {{has_side_effect = true}} : ({ROW}) -> ()
        {STORE}""",
}


def program(body):
    return f"""util.global private mutable @table = dense<1> : {V}
    func.func @main(%row: {ROW}, %at: {INT}) {{
      %old = util.global.load @table : {V}
      {body}
      return
    }}"""


@pytest.fixture(autouse=True)
def _custom_call():
    def refuse_negative(x):
        if x[0] < 0:
            raise ValueError("negative")

    refc.register_custom_call("refuse_negative", refuse_negative)


def loaded(text, target):
    device = device_for(target) if target == "vulkan" else target
    return refc.load(refc.compile_str(text, [target]), device)


@pytest.mark.parametrize("target", ["cpu", "reference", "vulkan"])
@pytest.mark.parametrize("case", BODIES)
def test_a_failed_check_changes_no_state(case, target):
    module = loaded(program(BODIES[case]), target)
    with pytest.raises(refc.ExecutionError, match="negative"):
        module.main(np.int32([-7]), 0)
    assert refc.state_of(module).snapshot()["table"].tolist() == [1] * 4
    module.main(np.int32([7]), 0)
    assert refc.state_of(module)["table"].tolist() == [7, 1, 1, 1]


def test_a_failed_check_changes_no_state_on_several_devices():
    text = program(BODIES["a check after the update"]).replace(
        "@table =", "@table {stream.affinity = #hal.device.promise<@far>} ="
    )
    text = f"module attributes {{stream.affinity.default = #hal.device.promise<@near>}} {{{text}}}"
    module = loaded(text, "cpu")
    with pytest.raises(refc.ExecutionError, match="negative"):
        module.main(np.int32([-7]), 0)
    assert refc.state_of(module).snapshot()["table"].tolist() == [1] * 4


def test_an_update_that_can_wait_is_still_made_in_place():
    names = op_names(after(program(BODIES["a check after the update"]), "allocate"))
    assert not [name for name in names if "copy" in name]


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_damaged_state_is_refused_until_it_is_restored(target, tmp_path):
    call = f"stablehlo.custom_call @refuse_negative(%new) {{has_side_effect = true}} : ({V}) -> ()"
    module = loaded(program(f"{UPDATE} {call} {STORE}"), target)
    state, path = refc.state_of(module), tmp_path / "state"
    state.save(path)
    with pytest.raises(refc.ExecutionError, match="negative"):
        module.main(np.int32([-7]), 0)
    uses = lambda: module.main(np.int32([7]), 0), lambda: state.save(path), lambda: state["table"]
    for use in uses:
        with pytest.raises(refc.ExecutionError, match=r"damaged.*@table"):
            use()
    state.restore(path)
    module.main(np.int32([7]), 1)
    assert state["table"].tolist() == [1, 7, 1, 1]


def interrupted(call, point):
    """Raises Ctrl-C at the nth of the places where Python can. False if the call has fewer."""
    count = itertools.count()

    def profile(frame, event, _):
        if event in ("call", "return", "c_return") and next(count) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_an_interrupt_anywhere_leaves_the_threads_free_and_the_state_whole(monkeypatch):
    big = "tensor<300000xi32>"
    text = f"""util.global mutable @a : {big}
    util.global mutable @b : {big}
    func.func @main(%x: {big}) {{
      %a = util.global.load @a : {big}
      %b = util.global.load @b : {big}
      %0 = stablehlo.add %a, %x : {big}
      %1 = stablehlo.subtract %b, %x : {big}
      util.global.store %0, @a : {big}
      util.global.store %1, @b : {big}
      return
    }}"""
    monkeypatch.setenv("REFC_THREADS", "2")
    monkeypatch.setattr(processors, "core_count", lambda: 2)
    module, x = refc.load(refc.compile_str(text)), np.ones(300_000, np.int32)
    pools = [pool for pool in gc.get_objects() if type(pool) is Pool]
    module.main(x)
    for point in itertools.count():
        if not interrupted(lambda: module.main(x), point):
            break
        assert not any(pool._owner.locked() or pool._words[thread_pool.IS_IN_USE] for pool in pools)
        a, b = refc.state_of(module).snapshot().values()
        assert (a == a[0]).all() and (b == -a[0]).all()
    assert point > 10
    other = threading.Thread(target=module.main, args=[x], daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive()
