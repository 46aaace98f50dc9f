"""Compiles one trace of a function of `refc.jit`, and calls it by JAX's calling convention.

    main(tokens, constants, arguments, captured refs) -> (tokens, results, new values of refs)

There is a token for each ordered effect. JAX leaves out the arguments that nothing reads.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from refc.errors import ArgumentError
from refc.frontends.jax.callbacks import Callbacks
from refc.frontends.jax.compiling import artifact_of
from refc.frontends.jax.cuda import run_on_gpu
from refc.frontends.jax.internals import unsupported_jax
from refc.options import target_for
from refc.runtime.gpu.drivers import cuda_device_of
from refc.runtime.loading import load

_TOKEN = np.zeros(0, bool)


def is_key(x: Any) -> bool:
    return bool(jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key))


class Executable:
    """Serves the calls whose leaves have the types of `examples`."""

    def __init__(
        self,
        traced: Any,
        examples: list[Any],
        target: str | None,
        gpu: int | None,
        extra_args: Sequence[str],
    ) -> None:
        lowered = traced.lower(lowering_platforms=("cpu",))
        try:
            self._read_convention(lowered._lowering)
        except (AttributeError, KeyError) as error:
            raise unsupported_jax(f"its lowerings have changed ({error})") from None
        # With debug information, an error names the line of Python that it comes from.
        text = lowered.as_text(debug_info=True)
        self._device = None if gpu is None else cuda_device_of(gpu)
        artifact = artifact_of(text, self._callbacks, target_for(target, self._device), extra_args)
        self._main = load(artifact, self._device).main
        outputs = jax.tree.leaves(traced.out_info)
        self._tree: Any = jax.tree.structure(traced.out_info)
        self._keys_out = {n: x.dtype for n, x in enumerate(outputs) if is_key(x)}
        self._float0_out = [n for n, x in enumerate(outputs) if x.dtype == jax.dtypes.float0]
        # These arguments need converting. Without `jax_enable_x64`, JAX narrows 64 bits to 32.
        pairs = zip(self._arguments(examples), self._main.inputs[len(self._tokens) :], strict=True)
        self._dtypes = [
            (n, spec.dtype)
            for n, (x, spec) in enumerate(pairs)
            if type(x) is not np.ndarray or x.dtype != spec.dtype
        ]

    def _read_convention(self, lowering: Any) -> None:
        facts = lowering.compile_args
        self._callbacks = Callbacks(facts["host_callbacks"])
        self._tokens = [_TOKEN] * len(facts["ordered_effects"])
        self._constants, self._kept = lowering.const_args, sorted(facts["kept_var_idx"])
        self._keys_in = [n for n, x in enumerate(facts["global_in_avals"]) if is_key(x)]
        # For each output, `out_mut` holds the position of the ref that it is the new value of.
        mutations: Any = facts["mut"] or ((), ())
        self._captured_refs, out_mut = mutations
        self._refs = {output: n for output, n in enumerate(out_mut) if n is not None}

    def _arguments(self, leaves: list[Any]) -> list[Any]:
        given = [*self._constants, *leaves]
        return [*map(given.__getitem__, self._kept), *self._captured_refs]

    def run(self, leaves: list[Any]) -> Any:
        """Returns the pytree of results."""
        arguments = self._arguments(leaves)
        results = self._run_with_refs(arguments) if self._refs else self._run(arguments)
        for n, dtype in self._keys_out.items():
            results[n] = jax.random.wrap_key_data(results[n], dtype=dtype)
        # An integer's gradient has the dtype float0, which StableHLO holds as booleans.
        for n in self._float0_out:
            results[n] = np.zeros(results[n].shape, jax.dtypes.float0)
        return self._tree.unflatten(results)

    def _run_with_refs(self, arguments: list[Any]) -> list[Any]:
        refs = {output: arguments[n] for output, n in self._refs.items()}
        if len(set(map(id, refs.values()))) < len(refs):
            raise ArgumentError("a function of refc.jit cannot reach one jax.Ref in two ways")
        results = self._run([x[...] if isinstance(x, jax.Ref) else x for x in arguments])
        for output, ref in refs.items():
            new = results[output]
            ref[...] = jax.random.wrap_key_data(new, dtype=ref.dtype) if is_key(ref) else new
        return [x for output, x in enumerate(results) if output not in refs]

    def _run(self, arguments: list[Any]) -> list[Any]:
        for n in self._keys_in:
            arguments[n] = jax.random.key_data(arguments[n])
        if tokens := self._tokens:
            jax.effects_barrier()  # Ordered effects that XLA has yet to run come first.
        if self._device:
            return run_on_gpu(self._main, self._device, tokens + arguments)[len(tokens) :]
        for n, dtype in self._dtypes:
            arguments[n] = np.asarray(arguments[n], dtype)
        return [*self._main.results(*tokens, *arguments)][len(tokens) :]
