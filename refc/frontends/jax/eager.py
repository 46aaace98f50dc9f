"""Recognises the small eager ops that `refc.enable_for_jax` leaves to XLA.

JAX runs an eager op, such as `x + 1`, through a `jax.jit` of its own. A script has hundreds of
those, each of which runs for microseconds, and XLA compiles them sooner. Nothing in a module says
who has jitted it, so this reads the frames of JAX's dispatch. If those change, nothing counts as an
eager op, and refc compiles it all.
"""

import inspect
import traceback
from pathlib import Path
from typing import Any

import jax

# At about this many elements in its arguments and results, an op takes 0.1 ms.
MOST_ELEMENTS = 1 << 18
_JAX_SOURCES = Path(jax.__file__).parent / "_src"
_CONTROL_FLOW = ("cond", "scan", "while")  # These primitives run a user's code.


def is_compiling_small_op() -> bool:
    """Returns whether the module that JAX is compiling on this thread is a small eager op."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    dispatch = next((x for x in frames if x.f_code.co_name == "_pjit_call_impl_python"), None)
    if dispatch is None or (closed := dispatch.f_locals.get("jaxpr")) is None:
        return False
    # The caller has the function, unless a transformation such as `jax.grad` has replaced it.
    function = next(frames).f_locals.get("fun")
    if function is not None and not _is_jitted_by_jax(function):
        return False
    origin = closed.jaxpr.debug_info
    return (
        Path(origin.func_filename or "").is_relative_to(_JAX_SOURCES)
        and origin.func_name not in _CONTROL_FLOW
        and sum(getattr(x, "size", 0) for x in (*closed.in_avals, *closed.out_avals))
        <= MOST_ELEMENTS
    )


def _is_jitted_by_jax(function: Any) -> bool:
    """Tells `jnp.sin(x)` from `jax.jit(jnp.sin)(x)`: JAX's decorator takes the function's name."""
    if hasattr(function, "_apply_primitive"):
        return True
    is_plain = inspect.isfunction(function) and not hasattr(function, "__wrapped__")
    return is_plain and function.__globals__.get(function.__name__, function) is not function
