"""No choice and no switch changes a result. `REFC_TEST_DRAWS=50` draws more of them."""

import os
import random
import re
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.codegen.choices import Choices
from refc.codegen.overrides import Overrides
from refc.compiler import compile_module, flags_from
from refc.compiler.switches import OPTIMISING_PASSES, SCHEDULE_SWITCHES
from refc.inputs import read_program
from tests.gpus import device_for
from tests.support import assert_close, lowered, random_array, run

DRAWS = int(os.environ.get("REFC_TEST_DRAWS", "1"))
ROOT = Path(__file__).parents[2]
WEIGHT = random_array(np.random.default_rng(1), (150, 83))


def attention(q, k, v):
    scores = jnp.einsum("hqd,hkd->hqk", q, k)
    return jax.nn.softmax(jnp.where(jnp.tri(70, dtype=bool), scores, -1e9)) @ v


def convolution(x, w):
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


def looped(x):
    step = lambda n, pair: (pair[1] + pair[0].sum(0), pair[0].at[n].set(1))  # noqa: E731
    return jax.lax.fori_loop(0, 3, step, (x, x * 2))


F32, F64, BF16, I32 = np.float32, np.float64, jnp.bfloat16, np.int32
PROGRAMS = {  # a function, and the shape and type of each argument
    "matmul": (lambda a, b: jax.nn.relu(a @ b), ((2, 70, 300), F32), ((2, 300, 136), F32)),
    "weights": (lambda a: a @ WEIGHT, ((37, 150), F32)),
    "narrow f64": (jnp.matmul, ((12, 40), F64), ((40, 48), F64)),
    "bf16": (
        lambda a, b: jnp.matmul(a, b, preferred_element_type=F32),
        *(((70, 72), BF16), ((72, 40), BF16)),
    ),
    "vector": (jnp.matmul, ((300,), F32), ((300, 272), F32)),
    "convolution": (convolution, ((2, 9, 11, 12), F32), ((3, 3, 12, 40), F32)),
    "attention": (attention, *[((2, 70, 24), F32)] * 3),
    "reductions": (lambda x: (x.sum(0), jax.nn.softmax(x)), ((300, 264), F32)),
    "transpose": (lambda x: x.T + 1, ((140, 72), F32)),
    "scatter": (
        lambda x, i, u: x.at[i].add(u),
        *(((12, 40), F32), ((700,), I32), ((700, 40), F32)),
    ),
    "sort": (jnp.argsort, ((3, 700), F32)),
    "loop": (looped, ((3, 40), F32)),
}


class RandomChoices(Choices):
    def pick(self, name, default, options, legal=()):
        options = sorted({default, *options})
        is_odd = legal and self.random.random() < 0.5
        self.wanted = {name: self.random.choice(legal[:150] if is_odd else options)}
        return super().pick(name, default, options, legal)

    def uses(self, optimisation, default=True):
        return optimisation not in self.disabled and self.random.random() < 0.85


@dataclass
class RandomSteering(Overrides):
    random: object = None

    @contextmanager
    def choices(self, executable, target, machine):
        self.chosen[executable.sym_name] = choices = RandomChoices(disabled=self.disabled)
        choices.random = self.random
        yield choices


@cache
def case(name):
    function, *specs = PROGRAMS[name]
    numbers = np.random.default_rng(0)
    arguments = [random_array(numbers, *spec) for spec in specs]
    text = lowered(function, *arguments)
    return text, arguments, run(text, *arguments, target="reference")


def assert_draws_agree(name, target, device):
    text, arguments, expected = case(name)
    for draw in range(DRAWS):
        chance = random.Random(f"{name} {target} {draw}")
        names = [x for x in (*OPTIMISING_PASSES, *SCHEDULE_SWITCHES) if chance.random() < 0.1]
        flags = flags_from([f"--disable={x}" for x in names])
        overrides = RandomSteering(disabled=names)
        overrides.random = chance
        try:
            artifact = compile_module(read_program(text, name), [target], flags, overrides)
            assert_close(list(refc.load(artifact, device).main.results(*arguments)), expected)
        except Exception as error:
            for kernel, choices in overrides.chosen.items():
                made = {name: choice.value for name, choice in choices.made.items()}
                error.add_note(f"draw {draw}, without {names}: {kernel} has {made}")
            raise


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("narrow f64", "bf16")])
def test_random_choices_keep_results_on_the_cpu(name):
    assert_draws_agree(name, "cpu", "cpu")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "vulkan") for name in ("matmul", "reductions", "scatter", "sort", "transpose")),
        *((name, "opencl") for name in ("convolution", "narrow f64")),
        ("bf16", "cuda"),
        ("attention", "vulkan"),
    ],
)
def test_random_choices_keep_results_on_a_gpu(name, target):
    assert_draws_agree(name, target, device_for(target))


def test_every_thread_fetches_some_of_a_narrow_block_of_f64():
    text, arguments, expected = case("narrow f64")
    main = refc.load(refc.compile_str(text, ["vulkan"]), device_for("vulkan")).main
    assert_close([main(*arguments)], expected, 1e-12)


def test_a_loop_runs_with_every_optimisation_off():
    text, arguments, expected = case("loop")
    everything = f"--disable={','.join((*OPTIMISING_PASSES, *SCHEDULE_SWITCHES))}"
    ir = refc.compile_str(text, extra_args=[everything, "--compile-to=stream"])
    assert ir.count(b"cmd.dispatch") > refc.compile_str(
        text, extra_args=["--compile-to=stream"]
    ).count(b"cmd.dispatch")
    assert_close(run(ir, *arguments, target="reference"), expected)


def test_every_optimisation_has_a_switch_and_a_row_in_the_manual():
    sources = "".join(path.read_text() for path in (ROOT / "codegen/schedules").rglob("*.py"))
    assert set(re.findall(r'\b(?:uses\(\s*|switch=)"([\w-]+)"', sources)) == set(SCHEDULE_SWITCHES)
    manual = (ROOT / "docs/tuning.md").read_text()
    assert [x for x in SCHEDULE_SWITCHES if f"`{x}`" not in manual] == []
    passes = (ROOT / "spec/pipeline.md").read_text()
    assert [x for x in OPTIMISING_PASSES if f"`{x}` | optimises" not in passes] == []


def test_an_unknown_switch_gets_the_list():
    with pytest.raises(refc.CompileError, match=r"'inline'; .*fuse-elementwise.*prefetch"):
        refc.compile_str(case("vector")[0], extra_args=["--disable=prefetch,inline"])
