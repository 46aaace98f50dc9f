"""The rules keep the forms that the fast schedules look for."""

import re

import pytest

from refc.compiler import compile_module, flags_from
from tests.with_torch import pytorch

torch = pytorch()
F, aten = torch.nn.functional, torch.ops.aten
BATCH, LENGTH = 3, 96
HEADS, ROWS = (BATCH, 4, LENGTH, 64), (BATCH, LENGTH, 256)


def dispatches(function, shapes, target, dtype, is_dynamic):
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental import symbolic_shapes as symbols
    from torch.fx.experimental.proxy_tensor import make_fx

    from refc.frontends.torch.aten import lower
    from refc.frontends.torch.decompositions import decompositions

    mode, inputs = FakeTensorMode(shape_env=symbols.ShapeEnv()), []
    for shape in shapes:
        kinds = ["DUCK" if is_dynamic and n in (BATCH, LENGTH) else "STATIC" for n in shape]
        context = symbols.StatelessSymbolicContext([symbols.DimDynamic[kind] for kind in kinds])
        inputs.append(mode.from_tensor(torch.empty(shape, dtype=dtype), symbolic_context=context))
    graph = make_fx(function, decompositions(), tracing_mode="symbolic")(*inputs)
    flow = compile_module(lower(graph).module, [target], flags_from(["--compile-to=flow"]))
    return len(re.findall(rb"flow\.dispatch\b", flow))


def by_hand(q, k, v, mask):
    q, k, v = (x.unflatten(-1, (-1, 64)).transpose(1, 2) for x in (q, k, v))
    weights = (q @ k.mT / 8 + mask).softmax(-1, dtype=torch.float32).to(q.dtype)
    return (weights @ v).transpose(1, 2).flatten(2)


FORMS = {
    "shared keys": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        [HEADS, *[(BATCH, 2, LENGTH, 64)] * 2],
    ),
    "by hand": (by_hand, [ROWS, ROWS, ROWS, (BATCH, 1, LENGTH, LENGTH)]),
    "cuda's flash": (
        lambda q, k, v: aten._scaled_dot_product_flash_attention(q, k, v)[0],
        [HEADS] * 3,
    ),
    "cuda's efficient": (
        lambda q, k, v: aten._scaled_dot_product_efficient_attention(q, k, v, None, False, 0, True)[
            0
        ],
        [HEADS] * 3,
    ),
    "layer norm": (lambda x, w: F.layer_norm(x, [256], w, w), [ROWS, (256,)]),
    "convolution": (
        lambda x, w: F.conv2d(x, w, padding=2).relu(),
        [(BATCH, 8, 32, 32), (16, 8, 5, 5)],
    ),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("target", "dtype", "is_dynamic"),
    [("cpu", torch.float32, True), ("cuda", torch.bfloat16, False), ("cuda", torch.bfloat16, True)],
)
def test_a_layer_is_one_dispatch(name, target, dtype, is_dynamic):
    assert dispatches(*FORMS[name], target, dtype, is_dynamic) == 1
