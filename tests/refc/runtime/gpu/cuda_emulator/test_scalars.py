"""Instructions on one thread's registers, and how inline PTX is read."""

import ml_dtypes
import numpy as np
import pytest

import refc
from refc.runtime.gpu.cuda import nvrtc
from tests.codegen.clike.written import for_sm_90
from tests.refc.runtime.gpu.cuda_emulator.handwritten import (
    card,
    emulator,
    everywhere,
    run,
    source_of,
)

EXACT = [
    "{ .reg .b16 h; cvt.rn.f16.f32 h, %1; mov.b32 %0, {h, h}; }",
    "{ .reg .b16 h; cvt.rn.bf16.f32 h, %1; mov.b32 %0, {h, h}; }",
    "{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }",
    "{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.bf16 %0, high; }",
    "cvt.rn.f16x2.f32 %0, %1, %2;",
    "cvt.rn.bf16x2.f32 %0, %1, %2;",
    "cvt.rna.tf32.f32 %0, %1;",
    *[f"{name}{nan}.f32 %0, %1, %2;" for name in ("max", "min") for nan in ("", ".NaN")],
    "prmt.b32 %0, %1, %2, %3;",
    *[
        "{ .reg .b16 x, y, z; mov.b32 {z, x}, %1; mov.b32 {z, y}, %2; "
        f"{name}.{type} z, x, y; mov.b32 %0, {{z, z}}; }}"
        for name in ("add.rn", "sub.rn", "mul.rn", "max.NaN", "min.NaN")
        for type in ("f16", "bf16")
    ],
]
APPROXIMATE = {
    "ex2.approx.f32": np.exp2, "ex2.approx.ftz.f32": np.exp2, "lg2.approx.f32": np.log2,
    "rcp.approx.ftz.f32": np.reciprocal, "rsqrt.approx.f32": lambda x: x**-0.5,
    "tanh.approx.f32": np.tanh,
}  # fmt: skip


def statement(text):
    return f"""unsigned i = blockIdx.x;
    asm("{text}" : "=r"(out[i]) : "r"(a[i]), "r"(b[i]), "r"(c[i]));"""


def applied(device, text, a, b=None, c=None):
    a, b, c = (np.asarray(a if x is None else x).view(np.uint32) for x in (a, b, c))
    return run(device, statement(text), 1, len(a), a=a, b=b, c=c, out=np.zeros_like(a))


def singles():
    """Every sign, exponent and rounding of f16 and bf16, with ties and their neighbours."""
    low = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000], np.uint32)
    return (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | low).reshape(-1).view(np.float32)


@everywhere
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_conversions_round_as_numpy_does(device, name, dtype):
    x = singles()
    pairs = applied(device, f"cvt.rn.{name}x2.f32 %0, %1, %2;", x, np.ones_like(x))
    with np.errstate(all="ignore"):
        expected = np.where(np.isnan(x), 0x7FFF, x.astype(dtype).view(np.uint16))
    np.testing.assert_array_equal(pairs >> 16, expected)
    assert (pairs.view(dtype)[::2] == 1).all()
    wide = applied(device, EXACT[2].replace("f32.f16", f"f32.{name}"), x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide.view(np.float32), x.view(dtype)[1::2].astype(np.float32))


@everywhere
def test_extremes_order_zeros_and_treat_nans_as_asked(device):
    a, b = np.float32([0.0, -0.0, np.nan, 2, 1]), np.float32([-0.0, 0.0, 3, np.nan, -4])
    for name, expected in {
        "max": [0.0, 0.0, 3, 2, 1],
        "min.NaN": [-0.0, -0.0, np.nan, np.nan, -4],
    }.items():
        out = applied(device, f"{name}.f32 %0, %1, %2;", a, b).view(np.float32)
        assert str(out) == str(np.float32(expected))
    out = run(device, "b[t] = fminf(a[t], b[t]);", 5, a=a, b=b)
    assert str(out) == str(np.float32([-0.0, -0.0, 3, 2, -4]))


@everywhere
def test_byte_permutations(device):
    body = """asm("prmt.b32 %0, %1, 0x87060504, 0xf870;" : "=r"(x[1]) : "r"(x[0]));
    x[2] = __byte_perm(x[0], 0x87060504, 0x4173);"""
    assert run(device, body, 1, x=np.uint32([0x03020110, 0, 0]))[1:].tolist() == [
        0xFF008710,
        0x04018703,
    ]


@everywhere
@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximations(device, name):
    x = np.linspace(2, 30, 99, dtype=np.float32)
    out = applied(device, f"{name} %0, %1;", x).view(np.float32)
    np.testing.assert_allclose(out, APPROXIMATE[name](x), 2**-11 if "tanh" in name else 2**-21)


@everywhere
def test_ftz_flushes_a_subnormal_result(device):
    x = np.float32([-130])
    assert applied(device, "ex2.approx.ftz.f32 %0, %1;", x) == 0
    assert applied(device, "ex2.approx.f32 %0, %1;", x).view(np.float32) == 2.0**-130


@pytest.mark.parametrize("text", EXACT)
def test_every_bit_is_the_cards(text):
    a = singles()
    b, c = np.random.default_rng(0).permutation(a), np.arange(len(a), dtype=np.uint32)
    np.testing.assert_array_equal(
        applied(card(), text, a, b, c), applied("forwards", text, a, b, c)
    )


@pytest.mark.parametrize(
    "text",
    [*EXACT, "tanh.approx.f32 %0, %1;", "cp.async.wait_all;", "griddepcontrol.wait;"],
)
def test_an_older_card_refuses_what_ptxas_refuses(text):
    x = np.zeros(1, np.uint32)
    source = source_of(statement(text), a=x, b=x, c=x, out=x)
    for_sm_90(source)
    for number, architecture in [(2, "sm_86"), (3, "sm_75")]:
        try:
            nvrtc.compile_source(source, architecture)
        except refc.CompileError:
            with pytest.raises(refc.ArtifactError, match=f"but the device is {architecture}"):
                applied(emulator(number), text, x)
        else:
            applied(emulator(number), text, x)


def test_each_generation_takes_its_own_branch():
    body = """#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;");
    #endif
    x[0] = __CUDA_ARCH__;"""
    found = [run(emulator(n), body, 1, x=np.zeros(1, np.int32))[0] for n in range(4)]
    assert found == [900, 900, 860, 750]


def test_the_sources_own_names_hide_none_of_the_emulators():
    body = """int f16_of = 0, emulator = 0, line = 0, r = 0x3f800000; typedef short Word;
    asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(x[0]) : "r"(r));"""
    assert run("forwards", body, 1, x=np.zeros(1, np.uint32)) == 0x3C003C00


def test_comments_strings_and_line_ends_do_not_confuse_the_reader():
    body = """// asm("nonsense;");
    const char* text = "asm(";
    if (t) asm volatile("");
    else __asm__ __volatile__ ("mov.b64 %0,\\n\\t" /* a : comma, ) */
        "{%1, 0f3F800000};" : "=l"(x[t ? 1 : 0]) // and ( this
        : "r"(text[3]));
    x[1] = __LINE__;"""
    for ending in ["\n", "\r\n"]:
        out = run("forwards", body.replace("\n", ending), 1, x=np.zeros(2, np.uint64))
        assert out.tolist() == [0x3F800000 << 32 | ord("("), 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sin.approx.f32 %0, %1;", r"kernel\.cu:4:.* sin\.approx\.f32 is not emulated"),
        ("max.f32 %0, %1;", r"operands of max\.f32"),
        ("mov.b32 %0, %%clock;", "operand %%clock is not emulated"),
    ],
)
def test_what_is_not_emulated_is_named(text, message):
    with pytest.raises(refc.ArtifactError, match=message):
        applied("forwards", text, np.zeros(1, np.uint32))
