"""This module implements `refc.jit` for a `torch.nn.Module`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch._guards import TracingContext, detect_fake_mode
from torch.export import Dim

from refc.collector import collecting_seldom
from refc.errors import ArgumentError
from refc.frontends.torch.effects import unrepeatable
from refc.frontends.torch.graphs import Options
from refc.frontends.torch.partition import compile_graph
from refc.frontends.torch.prefaulting import packed_bytes, prefaulting
from refc.frontends.torch.state import Place
from refc.frontends.torch.tensors import require_no_overlap
from refc.frontends.torch.traces import LOCK, Dimensions, Trace, placement_of
from refc.frontends.torch.trees import Arguments, build, items_of, picker, sizes_of
from refc.frontends.torch.watch import Watch

_MOST_STATES = 8  # For the same arguments, programs are kept for this many states of the module.


def jit(
    module: nn.Module,
    *,
    target: str | None = None,
    device: str | None = None,
    dynamic_shapes: Any = None,
    pack_weights: bool = False,
    extra_args: Sequence[str] = (),
) -> Callable[..., Any]:
    """Returns a function that gives what calling `module` gives, without gradients.

    It is compiled once for each structure, dtype and shape of its arguments, except for the
    dimensions in `dynamic_shapes`, which means what it does for `torch.export.export`. It has the
    module's attributes, and methods such as `generate` run the module compiled.
    """
    if not isinstance(module, nn.Module):
        raise ArgumentError(f"refc.jit takes a torch.nn.Module, not a {type(module).__name__}")
    return Compiled(module, Options(target, device, extra_args, pack_weights), dynamic_shapes)


class Compiled:
    """Wraps a module for `refc.jit`, and forwards attributes to it."""

    def __init__(self, module: nn.Module, options: Options, shapes: Any) -> None:
        calls = _ProgramCache(module, module, options, shapes)
        vars(self).update(__wrapped__=module, _calls=calls, _proxies={})
        vars(self).update(_options=options, _shapes=shapes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._calls(args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(module := self.__wrapped__, name)
        if isinstance(value, MethodType) and value.__self__ is module:
            return getattr(_proxy_of(module, self._options, self._proxies), name)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles no programs, so a copy compiles for itself."""
        return Compiled, (self.__wrapped__, self._options, self._shapes)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def _proxy_of(module: nn.Module, options: Options, proxies: dict[nn.Module, Any]) -> Any:
    """Returns a proxy that shares the module's attributes, but compiles its calls and its parts'.

    The module's methods run on the proxy. So `generate` runs in Python, around compiled steps.
    """
    if module in proxies:
        return proxies[module]
    whole = _ProgramCache(module, module, options, sizes_vary=True)
    bare = _ProgramCache(module, lambda *a, **k: module.forward(*a, **k), options, sizes_vary=True)

    def call(_: Any, *args: Any, **kwargs: Any) -> Any:
        return whole(args, kwargs)

    @wraps(type(module).forward)
    def forward(_: Any, *args: Any, **kwargs: Any) -> Any:
        return bare(args, kwargs)

    def get(_: Any, name: str) -> Any:
        value = getattr(module, name)
        return _proxy_of(value, options, proxies) if isinstance(value, nn.Module) else value

    kind = type(module)
    members = {"__call__": call, "forward": forward, "__getattr__": get}
    subclass = type(kind.__name__, (kind,), members | {"__module__": kind.__module__})
    proxy: Any = object.__new__(subclass)
    object.__setattr__(proxy, "__dict__", vars(module))
    return proxies.setdefault(module, proxy)


@dataclass(eq=False)
class _ProgramCache:
    """Finds the cached program for each call, or traces and compiles a new one."""

    _module: nn.Module
    _function: Callable[..., Any]
    _options: Options
    _shapes: Any = None
    sizes_vary: bool = False
    # Each list has the newest program first.
    _programs: dict[Hashable, list["_Program"]] = field(default_factory=dict)
    _last: "_Program | None" = None
    _reads_storage = _writes_arguments = False

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if _is_tracing():
            return self._function(*args, **kwargs)  # A nested call is traced into its caller.
        arguments = Arguments(args, kwargs)
        with LOCK:
            program = self._last = self._program_for(arguments)
            run = program.bound()
        return run(arguments)

    def _program_for(self, arguments: Arguments) -> "_Program":
        placements = self._placements(arguments)
        known = self._programs.setdefault((arguments.kind, _modes(), placements), [])
        for program in known:
            if program.admits(arguments.sizes) and program.holds():
                return program
        dimensions = self._dimensions(arguments, known)
        with prefaulting(packed_bytes(self._module) if self._options.packs_on_cpu else 0):
            trace = Trace(self._module, self._function, arguments, dimensions, bool(placements))
        self._reads_storage |= trace.reads_storage
        self._writes_arguments |= trace.writes_arguments
        if self._placements(arguments) != placements:
            return self._program_for(arguments)
        return self._add(trace, arguments, known)

    def _placements(self, arguments: Arguments) -> tuple[Hashable, ...]:
        """Returns the arguments' strides, if the trace depends on them.

        They matter to `as_strided`, and decide whether a write reaches through a `reshape`.
        """
        if not (self._reads_storage or self._writes_arguments):
            return ()
        tensors = [leaf for leaf in arguments.leaves if isinstance(leaf, Tensor)]
        found = [
            (self._reads_storage or not x.is_contiguous()) and placement_of(x) for x in tensors
        ]
        return tuple(found) if any(found) else ()

    @collecting_seldom()
    def _add(self, trace: Trace, arguments: Arguments, known: list["_Program"]) -> "_Program":
        watch = Watch(trace.roots, trace.reads)
        stale = [x for x in known if x.admits(arguments.sizes)]
        if self._last in stale:
            _require_settled(trace.unsettled_in(watch), self._last.unsettled)
        for program in stale[_MOST_STATES - 1 :]:
            known.remove(program)
        known.insert(0, _Program(trace, watch, arguments.sizes, self._options))
        return known[0]

    def _dimensions(self, arguments: Arguments, known: list["_Program"]) -> Dimensions:
        """Chooses the dynamic sizes of a new trace.

        A key-value cache grows with each call. So if there may be one, a size becomes dynamic once
        it has changed.
        """
        dimensions = arguments.dynamic_dimensions(self._module.forward, self._shapes)
        if self.sizes_vary or arguments.has_objects:
            shapes = map(sizes_of, arguments.leaves)
            places = [(n, d) for n, shape in enumerate(shapes) for d in range(len(shape))]
            for program in known:
                for (n, d), now, then in zip(places, arguments.sizes, program.sizes, strict=True):
                    if now != then:
                        dimensions[n].setdefault(d, Dim.AUTO)
        return dimensions


def _is_tracing() -> bool:
    if torch.compiler.is_dynamo_compiling():
        return True
    # `detect_fake_mode` is slow, and looks only in these two places.
    may_be_fake = torch._C._len_torch_dispatch_stack() or TracingContext.try_get()
    return bool(may_be_fake and detect_fake_mode())


def _modes() -> Hashable:
    """Returns the settings of PyTorch that change what a trace holds."""
    return (
        torch.get_default_dtype(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
    )


def _require_settled(now: dict[Hashable, Any], earlier: dict[Hashable, Any]) -> None:
    """Refuses state that changes in every call, such as a counter: each would need a new trace."""
    for place in now.keys() & earlier.keys():
        what = "a variable of a closure" if now[place] == "cell_contents" else repr(now[place])
        raise unrepeatable(f"the module or a hook changes {what} from call to call")


class _Program:
    """Holds a compiled trace.

    It finds the module's tensors by their position in the watched state.
    """

    def __init__(
        self, trace: Trace, watch: Watch, sizes: tuple[int, ...], options: Options
    ) -> None:
        self.watch, self.sizes, self.unsettled = watch, sizes, trace.unsettled_in(watch)
        self._inputs, self._updates = trace.inputs, trace.updates
        self._pick_inputs, self._pick_results = picker(trace.inputs), picker(trace.results)
        self._outcome, self._changed_arguments = trace.outcome, trace.changed_arguments
        has_effects = trace.changed_arguments or trace.assigned
        self._result_only = None if has_effects else items_of(trace.outcome)[0]
        tensors = {id(x): n for n, x in enumerate(watch.state.tensors)}
        needed = {*trace.inputs, *trace.results}
        self._held = [
            tensors.get(id(x), x) if n in needed else None for n, x in enumerate(trace.held)
        ]
        tables = {id(x): n for n, x in enumerate(watch.state.tables)}
        self._assigned = [(tables.get(id(owner), owner), key) for owner, key in trace.assigned]
        updates = {result: trace.inputs.index(n) for result, n in enumerate(trace.updates)}
        fixed = set(range(len(trace.held))) - set(trace.kept)
        weights = {position for position, n in enumerate(trace.inputs) if n in fixed}
        self._graph = compile_graph(trace.graph, options, weights, updates, resets_modes=True)
        self.admits = trace.guard()
        self._found: tuple[list[Tensor | None], list[Place]] | None = None

    def holds(self) -> bool:
        """Returns whether the trace holds for the state as it is now."""
        earlier, holds = self.watch.state, self.watch.holds()
        if self.watch.state is not earlier:
            self._found = None
        return holds

    def bound(self) -> Callable[[Arguments], Any]:
        """Returns a function that runs the program on the state that `holds` last saw."""
        if self._found is None:
            tensors, tables = self.watch.state.tensors, self.watch.state.tables
            held = [tensors[x] if type(x) is int else x for x in self._held]
            places = [Place(tables[x] if type(x) is int else x, key) for x, key in self._assigned]
            self._found = held, places
        return partial(self._run, *self._found)

    def _run(self, held: list[Tensor | None], places: list[Place], arguments: Arguments) -> Any:
        values = [*held, *arguments.leaves]
        if self._updates:
            require_no_overlap({n: values[n] for n in self._inputs}, set(self._updates))
        values += self._graph(*self._pick_inputs(values))[len(self._updates) :]
        leaves = self._pick_results(values)
        if self._result_only:
            return build(self._result_only, leaves, arguments.objects)
        result, tables, assigned = build(self._outcome, leaves, arguments.objects)
        for number, contents in zip(self._changed_arguments, tables, strict=True):
            (table := arguments.objects[number]).clear()
            table.update(contents) if isinstance(table, dict) else table.extend(contents)
        for place, value in zip(places, assigned, strict=True):
            place.put(value)
        return result
