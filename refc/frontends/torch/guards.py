"""Writes checks into an exported artifact for the sizes for which its trace holds.

`refc.jit` traces again for other sizes. An artifact cannot, so it must refuse them.
"""

from collections.abc import Collection, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, nn

from refc.dialects.core.types import BOOL, I64
from refc.frontends import arrays as xp
from refc.frontends.torch.aten.symbols import Symbols
from refc.frontends.torch.traces import Trace
from refc.frontends.torch.trees import Arguments, build


def check_sizes(trace: Trace, arguments: Sequence[xp.Array], may_be_one: Collection[Any]) -> None:
    """Writes the checks of `main`, whose `arguments` are the last inputs of the trace."""
    examples = _examples_of(trace)[len(trace.inputs) - len(arguments) :]
    dynamic = [
        (size, x.shape[d], f"dimension {d} of argument {position}")
        for position, (example, x) in enumerate(zip(examples, arguments, strict=True))
        for d, size in enumerate(example.shape)
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    ]
    if not dynamic:
        return
    symbols, shapes, names = Symbols(), dynamic[0][0].node.shape_env, dict[Any, str]()
    for size, actual, what in sorted(dynamic, key=lambda x: not x[0].node.expr.is_Symbol):
        symbols.learn(size, actual)
        expected = symbols.value_of(size)
        holds = xp.asarray(actual, I64).eq(expected)
        xp.check(holds, f"{what} must be {{0}}, but is {{1}}", expected, actual, at_once=True)
        for symbol in size.node.expr.free_symbols:
            names.setdefault(
                symbol, what if size.node.expr.is_Symbol else f"the size behind {what}"
            )

    def require(condition: Any, about: Sequence[Any], cause: str) -> None:
        sizes = " and ".join(f"{names[x]} is {{{n}}}" for n, x in enumerate(about))
        holds = xp.asarray(symbols.evaluate(condition), BOOL)
        xp.check(holds, f"{sizes}, but {cause}", *map(symbols.evaluate, about), at_once=True)

    for symbol in names:
        least, greatest = shapes.var_to_range[symbol].lower, shapes.var_to_range[symbol].upper
        least = 1 if symbol in may_be_one else least
        bound = sympy.Ge(symbol, least, evaluate=False)
        require(bound, [symbol], f"the model was exported for sizes of {least} or more")
        if greatest.is_Integer:
            require(symbol <= greatest, [symbol], f"the model was exported for at most {greatest}")
    # The trace assumed that these sizes are 2 or more. It holds for 1 wherever it does for 2.
    raised = {symbol: sympy.Max(symbol, 2) for symbol in may_be_one}
    for guard in dict.fromkeys(shapes.simplify(x.expr) for x in shapes.guards):
        if guard.free_symbols and guard.free_symbols <= names.keys():
            about = sorted(guard.free_symbols, key=list(names).index)
            require(guard.xreplace(raised), about, f"the trace holds only if {guard}")


def symbols_that_may_be_one(module: nn.Module, trace: Trace, arguments: Arguments) -> set[Any]:
    """Returns the dynamic sizes for which the trace is also right at 1.

    PyTorch assumes that each dynamic size is 2 or more, and a module may take another branch at 1.
    So each size is set to 1 in turn, and the trace is compared with a fresh one.
    """
    sizes = [x for x in trace.sizes if isinstance(x, torch.SymInt) and x.node.expr.is_Symbol]
    symbols = {x.node.expr: x.node.shape_env.var_to_range[x.node.expr] for x in sizes}
    traced = dict(zip(trace.inputs, _examples_of(trace), strict=True))

    def narrowed(symbol: Any, number: int, leaf: Any) -> Any:
        example = traced.get(len(trace.held) + number)
        for d, size in enumerate(example.shape if isinstance(example, Tensor) else ()):
            if isinstance(size, torch.SymInt) and symbol in size.node.expr.free_symbols:
                others = {x.node.expr: x.node.hint for x in sizes}
                leaf = leaf.narrow(d, 0, int(size.node.expr.xreplace(others | {symbol: 1})))
        return leaf.contiguous() if isinstance(leaf, Tensor) else leaf

    def holds_for_one(symbol: Any) -> bool:
        try:
            leaves = [narrowed(symbol, *pair) for pair in enumerate(arguments.leaves)]
            small = Arguments(*build(arguments.form, leaves))
            own = Trace(module, module, small, [{} for _ in leaves])
            got, expected = _outcome(trace, leaves), _outcome(own, leaves)
            torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
        except Exception:  # The module, or the general trace, does not take that size.
            return False
        return True

    return {x for x, bounds in symbols.items() if bounds.lower <= 2 and holds_for_one(x)}


def _examples_of(trace: Trace) -> list[Any]:
    return [node.meta["val"] for node in trace.graph.graph.find_nodes(op="placeholder")]


def _outcome(trace: Trace, leaves: Sequence[Any]) -> list[Any]:
    """Runs the trace in PyTorch without side effects, and returns its results and new state."""
    values = dict(enumerate([*trace.held, *leaves]))
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        outputs = trace.graph(*(values[n] for n in trace.inputs))
    values |= zip(trace.outputs, outputs, strict=True)
    return [values[n] for n in (*trace.result, *(trace.replaced.get(n, n) for n in trace.kept))]
