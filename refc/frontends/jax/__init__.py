"""This package is the JAX front end. JAX itself traces a function and lowers it to StableHLO.

There are two ways in. `refc.jit`, in `functions`, stands in for `jax.jit` and calls the compiled
module itself. `refc.enable_for_jax`, in `enabling`, leaves all of JAX's dispatch as it is, and
gives XLA a stub that calls the compiled module.
"""

from refc.errors import Error

try:
    import jax  # noqa: F401
except ImportError as error:
    raise Error(f"this needs JAX, which `pip install jax` installs ({error})") from None

from refc.frontends.jax.functions import jit

__all__ = ["jit"]
