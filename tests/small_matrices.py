"""Hard matrices, and checks that the compiled routines meet LAPACK's residual bounds on them."""

import numpy as np

from refc.dialects.core.types import ELEMENTS
from refc.dialects.linalg.routines import Problem, target_of
from tests.gpus import compiled_for
from tests.support import compiled, random_array

BOUND = 30  # LAPACK's own tests pass a residual of this many times n * eps.
TYPES = {"f": "f32", "d": "f64", "F": "complex<f32>", "D": "complex<f64>"}


def call_text(name, dtype, shapes, batch="?", **options):
    """A program that is one call of LAPACK."""
    target = target_of(name, ELEMENTS[TYPES[np.dtype(dtype).char]])
    config = {key: ord(x) if isinstance(x, str) else int(x) for key, x in options.items()}
    problem = Problem.of(target, config, shapes)
    ins, outs = (
        [f"tensor<{'x'.join(map(str, (batch, *x.shape, x.type)))}>" for x in parts]
        for parts in (problem.operands, problem.results)
    )
    lines = ["%n = stablehlo.get_dimension_size %a0, dim = 0 : (" + ins[0] + ") -> tensor<i32>"]
    lines.append("%count = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>")
    sizes = []
    for n, x in enumerate(problem.results):
        rank, rest = len(x.shape), list(x.shape) or ""
        sizes.append(f"tensor<{rank + 1}xi32>")
        lines.append(f"%c{n} = stablehlo.constant dense<{rest}> : tensor<{rank}xi32>")
        lines.append(
            f"%s{n} = stablehlo.concatenate %count, %c{n}, dim = 0"
            f" : (tensor<1xi32>, tensor<{rank}xi32>) -> {sizes[-1]}"
        )
    operands = [f"%a{n}" for n in range(len(ins))] + [f"%s{n}" for n in range(len(outs))]
    results = ", ".join(f"%r{n}" for n in range(len(outs)))
    return f"""
    func.func @main({", ".join(f"%a{n}: {x}" for n, x in enumerate(ins))}) -> ({", ".join(outs)}) {{
      {chr(10).join(lines)}
      {results} = stablehlo.custom_call @{target}({", ".join(operands)}) {{
        api_version = 4 : i32,
        backend_config = {{{", ".join(f"{key} = {x} : ui8" for key, x in config.items())}}},
        indices_of_shape_operands = dense<{list(range(len(ins), len(operands)))}>
          : tensor<{len(outs)}xi64>
      }} : ({", ".join(ins + sizes)}) -> ({", ".join(outs)})
      return {results} : {", ".join(outs)}
    }}"""


def routine(name, target, *operands, **options):
    """Compiles a routine for operands like these, in batches of any length."""
    text = call_text(name, operands[0].dtype, [x.shape[1:] for x in operands], **options)
    return (compiled(text) if target == "cpu" else compiled_for(target, text)).results


def adjoint(x):
    return x.conj().mT


def wide(x):
    """In a type with more digits and more range, so that the checks neither round nor overflow."""
    return x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def hard_matrices(seed, rows, columns, dtype, hermitian=False, each=4):
    """Plain, ill-conditioned, graded, singular and sparse, also near overflow and underflow."""
    random, k, info = np.random.default_rng(seed), min(rows, columns), np.finfo(dtype)
    exact = np.result_type(dtype, np.float64)

    def plain(m=rows, n=columns):
        return random_array(random, (each, m, n), exact)

    def with_values(values):
        u = np.linalg.qr(plain(rows, k))[0]
        return u * values @ adjoint(u if hermitian else np.linalg.qr(plain(columns, k))[0])

    def grades(n):
        return np.geomspace(1, info.eps, n)

    eye, band = np.eye(rows, columns), np.eye(rows, columns, 1)
    kinds = [
        plain(),
        with_values(grades(k)),
        with_values(1 + info.eps * np.arange(k)),
        with_values(np.arange(k) < k // 2),
        with_values((-1) ** np.arange(k)),
        plain() * grades(rows)[:, None] * grades(columns),
        plain() * grades(rows)[::-1, None] * grades(columns)[::-1],
        plain() * (random.random((each, rows, columns)) < 0.3),
        plain() * (eye + band) * 10.0 ** random.integers(-30, 1, (each, rows, columns)),
        np.round(plain()),
        np.stack([0 * eye, eye, band, eye[::-1], 1 + 0 * eye, eye + band]),
    ]
    a = np.concatenate(kinds)
    a = a + adjoint(a) if hermitian else a
    scales = (1, info.max / (64 * max(rows, columns)), info.tiny / info.eps)
    return np.concatenate([(a * scale).astype(dtype) for scale in scales])


def spoiled(a):
    """The matrices, with a NaN or an infinity in every third one, and a mask of those."""
    a, is_spoiled = a.copy(), np.arange(len(a)) % 3 == 0
    for n in np.flatnonzero(is_spoiled):
        i, j = n % a.shape[1], n // 2 % a.shape[2]
        a[n, i, j] = a[n, j % a.shape[1], i % a.shape[2]] = (np.nan, np.inf, -np.inf)[n // 3 % 3]
    return a, is_spoiled


def norm(x):
    return np.abs(wide(x)).sum(-2).max(-1)


def assert_small(residual, size, like):
    """Each residual is within the bound, relative to its `size`, or else has underflowed."""
    info, n = np.finfo(like.dtype), max(like.shape[1:])
    ratio = norm(residual) / (n * (info.eps * size + wide(np.asarray(info.tiny))))
    assert ratio.max() <= BOUND, (ratio.argmax(), ratio.max())


def assert_orthonormal(q):
    assert_small(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1]), 1, q)


def assert_keeps_to_itself(run, a):
    """It ends on input that is not finite, and no matrix changes the results of another."""
    bad, is_spoiled = spoiled(a)
    results = run(bad)
    for found, alone in zip(results, run(a[~is_spoiled]), strict=True):
        np.testing.assert_array_equal(found[~is_spoiled], alone)
    assert all(not len(x) for x in run(a[:0]))
    return [x[is_spoiled] for x in results]


def check_getrf(target, dtype, rows, columns, seed=0):
    a = hard_matrices(seed, rows, columns, dtype)
    run, k = routine("getrf", target, a), min(rows, columns)
    packed, pivots, info = run(a)
    lower, upper = np.tril(packed, -1)[..., :k] + np.eye(rows, k), np.triu(packed)[:, :k]
    swapped, each = a.copy(), np.arange(len(a))
    for i, other in enumerate(pivots.T - 1):
        swapped[each, i], swapped[each, other] = swapped[each, other], swapped[each, i]
    assert_small(wide(lower) @ wide(upper) - swapped, norm(a), a)
    assert np.abs(lower).max() <= (1.4143 if a.dtype.kind == "c" else 1)
    is_zero = np.diagonal(upper, 0, 1, 2) == 0
    np.testing.assert_array_equal(info, np.where(is_zero.any(1), is_zero.argmax(1) + 1, 0))
    packed, pivots, _ = assert_keeps_to_itself(run, a)
    assert (pivots > np.arange(k)).all() and (pivots <= rows).all()
    assert not np.isfinite(packed).all((1, 2)).any()


def check_potrf(target, dtype, n, uplo, seed=0):
    a = hard_matrices(seed, n, n, dtype, hermitian=True)
    kept = np.tri(n, dtype=bool) if uplo == "L" else np.tri(n, dtype=bool).T
    run = routine("potrf", target, a, uplo=uplo)
    packed, info = run(np.where(kept, a, 7))
    assert (packed[:, ~kept] == 7).all()
    factor, works = wide(np.where(kept, packed, 0)), info == 0
    lower = (factor if uplo == "L" else adjoint(factor))[works]
    assert_small(lower @ adjoint(lower) - a[works], norm(a[works]), a)
    for x, k in zip(a[~works], info[~works], strict=True):  # The leading minor is to blame.
        minor = (wide(x) / max(norm(x), np.finfo(dtype).tiny))[:k, :k].astype(np.complex128)
        assert np.linalg.eigvalsh(minor)[0] <= BOUND * n * np.finfo(dtype).eps
    assert_keeps_to_itself(run, a)


def check_trsm(target, dtype, n, columns, seed=0, **options):
    random = np.random.default_rng(seed)
    a = hard_matrices(seed, n, n, dtype)
    b = random_array(random, (len(a), n, columns), dtype) * np.abs(a).max((1, 2), keepdims=True)
    b = b if options["side"] == "L" else b.mT
    [x] = routine("trsm", target, a, b, **options)(a, b)
    m = wide(np.tril(a) if options["uplo"] == "L" else np.triu(a))
    m = np.where(np.eye(n), 1, m) if options["diag"] == "U" else m
    m = {"N": m, "T": m.mT, "C": adjoint(m)}[options["trans_x"]]
    works = np.isfinite(x).all((1, 2))  # The others are singular, or their solutions overflow.
    assert works[:4].all()
    m, x, b = m[works], wide(x[works]), b[works]
    assert_small((m @ x if options["side"] == "L" else x @ m) - b, norm(m) * (norm(x) + 1e-30), a)


def check_qr(target, dtype, rows, columns, seed=0):
    a = hard_matrices(seed, rows, columns, dtype)
    run, k = routine("geqrf", target, a), min(rows, columns)
    packed, taus = run(a)
    [q] = routine("orgqr", target, packed[..., :k], taus)(packed[..., :k], taus)
    assert_orthonormal(q)
    assert_small(wide(q) @ wide(np.triu(packed)[:, :k]) - a, norm(a), a)
    assert not np.diagonal(packed, 0, 1, 2).imag.any()
    assert_keeps_to_itself(run, a)


def check_syevd(target, dtype, n, uplo, mode="V", seed=0):
    a = hard_matrices(seed, n, n, dtype, hermitian=True)
    run = routine("syevd", target, a, mode=mode, uplo=uplo)
    v, w, info = run(np.tril(a) if uplo == "L" else np.triu(a))
    assert not info.any() and (w[:, 1:] >= w[:, :-1]).all()
    assert_small((wide(w) - np.linalg.eigvalsh(a.astype(np.complex128)))[..., None], norm(a), a)
    if mode == "V":
        assert_orthonormal(v)
        assert_small(wide(v) * w[:, None] @ adjoint(wide(v)) - a, norm(a), a)
    _, w, info = assert_keeps_to_itself(run, a)
    assert np.isnan(w).all() and (info == 1).all()


def check_gesdd(target, dtype, rows, columns, mode, seed=0):
    a = hard_matrices(seed, rows, columns, dtype)
    run, k = routine("gesdd", target, a, mode=mode), min(rows, columns)
    _, s, u, vh, info = run(a)
    assert not info.any() and (s[:, 1:] <= s[:, :-1]).all() and not np.signbit(s).any()
    assert_small((wide(s) - np.linalg.svdvals(a.astype(np.complex128)))[..., None], norm(a), a)
    if mode != "N":
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))
        assert_small(wide(u[..., :k]) * s[:, None] @ wide(vh[:, :k]) - a, norm(a), a)
    _, s, _, _, info = assert_keeps_to_itself(run, a)
    assert np.isnan(s).all() and (info == -4).all()
