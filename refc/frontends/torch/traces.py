"""Traces one call of a module into a functional graph, and records the call's side effects.

`torch.export` never sees the module. All the tensors that it holds are inputs, whose stand-ins
take their places for the length of the trace. So a weight, a buffer and a tensor in a list are
alike, and each may be written or replaced.
"""

import random
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from refc.errors import ArgumentError
from refc.frontends.torch.effects import (
    Change,
    SavedState,
    can_stand_in_for,
    is_settled,
    replaced_tensors,
    swapped,
    unrepeatable,
)
from refc.frontends.torch.state import ABSENT, Place, State, recording_accesses
from refc.frontends.torch.tracer import functional_program, plain_tracer
from refc.frontends.torch.trees import Arguments, Flat, build, sizes_of
from refc.frontends.torch.watch import Watch

# A trace swaps a module's tensors, and patches PyTorch itself.
LOCK = threading.RLock()
_HOOKS = nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks
_GENERATORS = random._inst, np.random.mtrand._rand

# For each leaf of the arguments, this maps some dimensions to their `Dim`.
Dimensions = Sequence[dict[int, Any]]


class Trace:
    """Holds the trace of `function`, which is `module` or its `forward`.

    A call's values are numbered: first the tensors in `held`, and then the leaves of its arguments.
    `inputs` has the number of a value for each input of `graph`. The graph's first outputs
    overwrite the values in `updates`, and the others are further values. `results` picks the leaves
    of `outcome` from all the values.
    """

    reads: dict[int, dict[str, None]]
    # This is the form of the result, of the changed arguments and of the assigned values.
    outcome: Any
    changed_arguments: list[int]  # These index the arguments' `objects`.
    assigned: list[Place]
    replaced: dict[int, int]  # This maps a held tensor to the value that is assigned in its place.
    result: list[int]  # These are the tensors in the result itself, in order.

    def __init__(
        self,
        module: nn.Module,
        function: Callable[..., Any],
        arguments: Arguments,
        dimensions: Dimensions,
        with_strides: bool = False,
    ) -> None:
        self.roots = [module, *_HOOKS]
        state = State([*self.roots, *_GENERATORS], {})
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise ArgumentError("a lazy module has no weights yet; call it once first")
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise ArgumentError("a TorchScript module cannot be traced; pass the one it came from")
        self.held: list[Tensor] = list(filter(can_stand_in_for, state.tensors))
        count, leaves = len(self.held), arguments.leaves
        passed = [n for n, x in enumerate(leaves) if isinstance(x, Tensor) or dimensions[n]]
        examples = [x.detach() for x in self.held]
        examples += [_example(leaves[n], with_strides) for n in passed]
        shapes = [None] * count + [_shapes(leaves[n], dimensions[n]) for n in passed]
        self._traced: list[Any] = []

        def call(*inputs: Any) -> list[Any]:
            given = dict(zip(passed, inputs[count:], strict=True))
            args, kwargs = build(arguments.form, [given.get(n, x) for n, x in enumerate(leaves)])
            self._inputs = inputs
            self._traced = self._run(state, inputs[:count], partial(function, *args, **kwargs))
            known = set(map(id, inputs))
            return list({id(x): x for x in self._traced if _is_new(x, known)}.values())

        exported = functional_program(call, examples, shapes, type(module).__name__)
        self.graph: fx.GraphModule = exported.graph_module
        self._number_values(exported, count, passed, len(leaves))
        self._drop_unused_inputs()
        placeholders = self.graph.graph.find_nodes(op="placeholder")
        values = dict(zip(self.inputs, (x.meta["val"] for x in placeholders), strict=True))
        first = len(self.held)
        self.sizes = [n for k, x in enumerate(leaves) for n in sizes_of(values.get(first + k, x))]

    def _run(self, state: State, stand_ins: Sequence[Tensor], call: partial[Any]) -> list[Any]:
        """Runs the call on stand-ins, returns the leaves of its outcome, and undoes its changes."""
        arguments = Arguments(call.args, call.keywords)
        given = _contents_of(arguments)
        modules = [x for x in state.objects.values() if isinstance(x, nn.Module)]
        with swapped(state, dict(zip(map(id, self.held), stand_ins, strict=True))):
            before = SavedState(state)
            try:
                with recording_accesses(modules) as accesses, plain_tracer():
                    result = call()
                before.restrict_to([*self.roots, *_GENERATORS], accesses.reads)
                changes = before.repeatable_changes(accesses.writes)
                self.reads, self.assigned = accesses.reads, [x.place for x in changes]
                self._unsettled = [x.place for x in changes if not is_settled(x)]
                self.changed_arguments = _changed(arguments, given)
                return self._take_apart(result, arguments, changes, state)
            finally:
                before.undo()

    def _take_apart(
        self, result: Any, arguments: Arguments, changes: list[Change], state: State
    ) -> list[Any]:
        flat = Flat(arguments, state.objects | {id(ABSENT): ABSENT})
        tables = tuple(arguments.objects[n].copy() for n in self.changed_arguments)
        try:
            self.outcome = flat.form_of((result, tables, tuple(x.new for x in changes)))
        except (TypeError, ValueError) as error:
            raise unrepeatable(f"the module gives or keeps an object ({error})") from None
        (own := Flat(kept=state.objects)).form_of(result)
        self._result = [x for x in own.leaves if isinstance(x, Tensor)]
        self._pairs = [pair for x in changes if is_settled(x) for pair in replaced_tensors(x)]
        return [*flat.leaves, *own.leaves]

    def _number_values(
        self, exported: ExportedProgram, count: int, passed: list[int], leaf_count: int
    ) -> None:
        inputs = exported.graph_signature.input_specs
        outputs = exported.graph_signature.output_specs
        # The module's code made these constants, or found them where no stand-in could be put.
        lifted = [spec for spec in inputs if spec.kind is not InputKind.USER_INPUT]
        constants = [exported.constants[spec.target] for spec in lifted]
        real = [x for x in self._traced if isinstance(x, Tensor) and not is_fake(x)]
        self.held += [*constants, *real]
        first = len(self.held)
        given = [*range(count), *(first + n for n in passed)]
        self.inputs = [*range(count, count + len(constants)), *given]
        names = [spec.target or spec.arg.name for spec in inputs]
        written = [spec.target for spec in outputs if spec.kind is not OutputKind.USER_OUTPUT]
        self.updates = [self.inputs[names.index(name)] for name in written]
        numbers = dict(zip(map(id, self._inputs), given, strict=True))
        numbers |= {id(x): first - len(real) + n for n, x in enumerate(real)}
        numbers |= {id(x): count + n for n, x in enumerate(constants)}
        computed = {id(x): None for x in self._traced if id(x) not in numbers}
        numbers |= {key: first + leaf_count + n for n, key in enumerate(computed)}
        self.outputs = [*self.updates, *map(numbers.__getitem__, computed)]
        self.results = [numbers[id(x)] for x in self._traced]
        self.result = [numbers[id(x)] for x in self._result]
        self.replaced = {numbers[id(x)]: numbers[id(y)] for x, y in self._pairs if id(x) in numbers}
        # These hold fake tensors, which belong to the tracer.
        del self._traced, self._inputs, self._result, self._pairs

    def _drop_unused_inputs(self) -> None:
        placeholders = self.graph.graph.find_nodes(op="placeholder")
        for n, node in zip([*self.inputs], placeholders, strict=True):
            if n < len(self.held) and not node.users and n not in self.updates:
                self.graph.graph.erase_node(node)
                self.inputs.remove(n)
        self.graph.recompile()

    def unsettled_in(self, watch: Watch) -> dict[Hashable, Any]:
        """Returns the keys of the assignments after which the trace no longer holds, by place."""
        tables, found = set(map(id, watch.state.tables)), dict[Hashable, Any]()
        for owner, key in self._unsettled:
            if id(owner) in tables:  # A table may gain another key in each call.
                found[id(owner)] = key
            elif (id(owner), key) in watch.state.named:
                found[id(owner), key] = key
        return found

    @property
    def reads_storage(self) -> bool:
        return any("as_strided" in str(node.target) for node in self.graph.graph.nodes)

    @property
    def writes_arguments(self) -> bool:
        return any(n >= len(self.held) for n in self.updates)

    @property
    def kept(self) -> list[int]:
        """Returns the held tensors that a call writes or replaces."""
        return sorted(n for n in {*self.updates, *self.replaced} if n < len(self.held))

    def guard(self) -> Callable[[tuple[int, ...]], bool]:
        """Returns a function that tells whether the trace holds for arguments of given sizes."""
        symbolic = [size for size in self.sizes if isinstance(size, torch.SymInt)]
        if not symbolic:
            return tuple(self.sizes).__eq__
        shapes = symbolic[0].node.shape_env
        condition = shapes.produce_guards_expression(self.sizes, ignore_static=False)
        return lru_cache(1024)(partial(shapes.evaluate_guards_expression, condition or "True"))


def placement_of(leaf: Any) -> Hashable:
    """Returns how a tensor lies in its storage, or None if it lies as a new tensor does."""
    if not isinstance(leaf, Tensor) or (leaf.is_contiguous() and not leaf.storage_offset()):
        return None
    return leaf.shape, leaf.stride(), leaf.storage_offset()


def _example(leaf: Any, with_strides: bool) -> Any:
    if not isinstance(leaf, Tensor):
        return leaf
    if leaf.layout is not torch.strided:
        raise ArgumentError(f"refc takes dense tensors, but not {leaf.layout}")
    if with_strides and placement_of(leaf):
        return leaf.detach()
    return torch.empty(leaf.shape, dtype=leaf.dtype, device=leaf.device)


def _shapes(leaf: Any, dimensions: dict[int, Any]) -> Any:
    """Returns a leaf's dynamic sizes, less those of 0 or 1, which PyTorch traces as constants."""
    if not isinstance(leaf, Tensor):
        return dimensions[0]
    return {d: dim for d, dim in dimensions.items() if leaf.shape[d] > 1} or None


def _is_new(leaf: Any, known: set[int]) -> bool:
    return id(leaf) not in known and (not isinstance(leaf, Tensor) or is_fake(leaf))


def _contents_of(arguments: Arguments) -> list[Any]:
    """Records enough of each mutable argument, watched and then unwatched, to notice a change."""

    def of_table(table: Any) -> list[Any]:
        return [*table, *table.values()] if type(table) is dict else table

    tables = [[*of_table(x)] if type(x) in (dict, list) else [] for x in arguments.objects]
    flats = [Flat(arguments) for _ in arguments.unwatched]
    forms = [flat.form_of(x) for flat, x in zip(flats, arguments.unwatched, strict=True)]
    return [(None, x) for x in tables] + [(f, x.leaves) for f, x in zip(forms, flats, strict=True)]


def _changed(arguments: Arguments, before: list[Any]) -> list[int]:
    changed = []
    for number, (old, new) in enumerate(zip(before, _contents_of(arguments), strict=True)):
        if old[0] != new[0] or list(map(id, old[1])) != list(map(id, new[1])):
            if (position := number - len(arguments.objects)) >= 0:
                kind = type(arguments.unwatched[position]).__name__
                raise unrepeatable(f"the module changes a {kind} that it is given")
            changed.append(number)
    return changed
