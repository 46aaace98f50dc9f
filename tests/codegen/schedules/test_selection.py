"""A schedule needs only its own file and a place in the list. This one is from `spec/kernel.md`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import refc
from refc.codegen.schedules import cpu
from refc.codegen.schedules.selection import switches_of
from tests.codegen.schedules.forcing import artifact_with
from tests.support import lowered, run

PAGE = (Path(__file__).parents[3] / "spec/kernel.md").read_text()


@pytest.fixture
def example():
    names = {}
    exec(re.search(r"### Adding a schedule.*?```python\n(.*?)```", PAGE, re.S)[1], names)
    return names["SCHEDULE"]


def negation(size):
    x = np.arange(size, dtype=np.float32)
    return lowered(lambda x: -x, x), x


def is_vectorised(text):
    return b"vector<" in refc.compile_str(text, extra_args=["--compile-to=kernel"])


@pytest.mark.parametrize(("size", "is_matched"), [(4, True), (40, False)])
def test_a_listed_schedule_takes_what_it_matches(example, size, is_matched, monkeypatch):
    text, x = negation(size)
    assert is_vectorised(text)
    monkeypatch.setattr(cpu, "SCHEDULES", (example, *cpu.SCHEDULES))
    assert is_vectorised(text) != is_matched
    assert run(text, x, target="cpu")[0].tolist() == (-x).tolist()
    assert "tiny-maps" in switches_of(cpu.SCHEDULES)


@pytest.mark.parametrize("is_profitable", [False, True])
@pytest.mark.parametrize("switch", [None, 0, 1])
def test_a_switch_overrides_the_cost_model(example, is_profitable, switch, monkeypatch):
    calls = []
    spy = replace(
        example,
        emit=lambda *arguments: calls.append(example.emit(*arguments)),
        is_profitable=lambda *_: is_profitable,
    )
    monkeypatch.setattr(cpu, "SCHEDULES", (spy, *cpu.SCHEDULES))
    text, x = negation(4)
    artifact = artifact_with("cpu", text, **({} if switch is None else {"tiny_maps": switch}))
    assert refc.load(artifact).main(x).tolist() == (-x).tolist()
    assert len(calls) == (is_profitable if switch is None else switch)


def test_a_dispatch_that_no_schedule_takes_is_an_error_with_its_place(monkeypatch):
    monkeypatch.setattr(cpu, "SCHEDULES", ())
    with pytest.raises(refc.CompileError, match=r":\d+:\d+.*has no schedule for this map dispatch"):
        refc.compile_str(negation(4)[0])
