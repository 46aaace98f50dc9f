"""This engine runs XLA's CPU backend, as JAX ships it."""

from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path

from refc.conformance.engines.recipes import RUN_SCRIPT, Recipe, Step, script
from refc.conformance.processes import Failure
from refc.elements import Array

_CALL = """executable = compiled(text, arguments)
if "--compile-only" not in sys.argv:
    print(*map(repr, results(executable, arguments)), sep="\\n")"""


def run(text: str, arguments: Sequence[Array]) -> list[Array]:
    from refc.conformance.engines.xla_client import compiled, results

    try:
        return results(compiled(text, arguments), arguments)
    except (RuntimeError, ValueError, import_module("jaxlib.mlir.ir").MLIRError) as error:
        raise Failure(" ".join(str(error).split())[:400]) from None


def recipe(text: str, arguments: Sequence[Array]) -> Recipe:
    """Returns a script with the very code that `run` calls."""
    client = Path(__file__).with_name("xla_client.py").read_text("utf-8")
    steps = [Step("compiler", [*RUN_SCRIPT, "--compile-only"]), Step("runtime", RUN_SCRIPT)]
    version = f"jax {metadata.version('jax')}, jaxlib {metadata.version('jaxlib')}"
    return Recipe(version, steps, script(client, arguments, _CALL))
