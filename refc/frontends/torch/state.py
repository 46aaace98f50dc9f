"""Finds all that a module's code can read beside its arguments.

A trace bakes in whatever it reads. So refc follows a module's attributes and hooks into containers,
objects, closures and globals. A `Watch` then looks at the same places before each call, which does
the job of Dynamo's guards.
"""

import itertools
import operator
import os
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, repeat
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.callback import callback_handler

from refc.frontends.torch.tensors import SYMBOLIC

ABSENT = object()
_PLAIN = {int, float, complex, bool, str, bytes, type(None), torch.dtype, torch.device}
# Each call of a module depends on these attributes, whether or not its own code reads them.
_ALWAYS_READ = (
    *("_modules", "_parameters", "_buffers", "_forward_pre_hooks", "_forward_hooks"),
    *("training", "__call__"),
)
_OF_PYTORCH = {*vars(nn.Module()), *(name for name in vars(nn.Module) if name.startswith("_"))}
# A recurrent layer renews these by itself when its weights are replaced, as they are for a trace.
DERIVED = {"_flat_weights", "_flat_weight_refs"}
# The objects of Python's library and of these packages, such as loggers, change by themselves.
_OPAQUE = {*sys.stdlib_module_names, "torch", "numpy", "refc"} - {"__main__"}
_FOLLOWED = ("types", "argparse", "collections", "torch.nn", "torch.distributions", "torch.ao")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# These functions read the contents of the mutable objects that have no attributes to follow.
_CONTENTS: dict[type, Callable[[Any], Any]] = {
    set: frozenset,
    bytearray: bytes,
    itertools.count: repr,
    np.ndarray: lambda x: (x.dtype, x.shape, x.tobytes()),
    random.Random: random.Random.getstate,
    np.random.RandomState: lambda x: [np.asarray(part).tobytes() for part in x.get_state()],
    np.random.Generator: lambda x: repr(x.bit_generator.state),
}
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Place(NamedTuple):
    """Names an entry of a list or a dictionary, or an attribute of a class, a cell or the like."""

    owner: Any
    key: Any

    def put(self, value: Any) -> None:
        owner, key = self
        if isinstance(owner, dict | list | deque):
            owner.__delitem__(key) if value is ABSENT else owner.__setitem__(key, value)
        else:
            delattr(owner, key) if value is ABSENT else setattr(owner, key, value)


class _ByIdentity:
    """Compares an object by identity, and keeps it alive so that its identity is not reused."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other._value is self._value


class State:
    """Records everything that can be reached from `roots`, as it is now.

    `names` maps the `id` of a module to the attributes that count. Of other modules, all count. Two
    states have the same `description` if they differ only in what their tensors hold.
    """

    def __init__(self, roots: Iterable[Any], names: Mapping[int, Iterable[str]]) -> None:
        self._names = names
        self.objects: dict[int, Any] = {}  # These are all the objects that were reached, by `id`.
        self.tensors: list[Tensor] = []
        self.tables: list[Any] = []  # These are the lists and the dictionaries.
        self.named: dict[tuple[int, str], Place] = {}
        self.opaque: list[tuple[Callable[[Any], Any], Any]] = []
        self._getters: list[Callable[[str, Any], Any]] = []
        self._numbers: dict[int, int] = {}
        self._pending = deque(roots)
        self.description: list[Any] = []
        while self._pending:
            self.description.append(self._described(self._pending.popleft()))
        self._keys = [place.key for place in self.named.values()]

    def read_named(self) -> Iterator[Any]:
        return map(operator.call, self._getters, self._keys, repeat(ABSENT))

    def read_opaque(self) -> list[Any]:
        return [read(value) for read, value in self.opaque]

    def _described(self, value: Any) -> Any:
        """Describes one value, and queues the values that it refers to."""
        if isinstance(value, SYMBOLIC):
            value = value.node.hint
        if type(value) in _PLAIN:
            # `repr` tells -0.0 from 0.0, and makes a NaN equal to itself.
            return type(value), repr(value)
        if isinstance(value, tuple):
            self._pending += value
            return type(value), len(value)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        self._numbers[id(value)], self.objects[id(value)] = len(self._numbers), value
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
            self.tensors.append(value)
            self._pending += value.shape
            return value.dtype, value.device, value.layout, value.ndim
        if isinstance(value, dict | list | deque):
            self.tables.append(value)
            self._pending += chain(value, dict.values(value)) if isinstance(value, dict) else value
            return type(value), len(value)
        if read := next((_CONTENTS[x] for x in type(value).__mro__ if x in _CONTENTS), None):
            self.opaque.append((read, value))
            return read(value)
        if parts := _PARTS.get(type(value)):
            self._pending += [getattr(value, name) for name in parts]
            return type(value)
        if isinstance(value, nn.Module):
            self._follow_module(value)
        elif isinstance(value, FunctionType):
            self._follow_function(value)
        elif isinstance(value, type):
            self._follow_class(value)
        elif _is_followed(type(value)) and not isinstance(value, ModuleType):
            self._follow_object(value)
            return type(value)
        elif wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):
            self._pending.append(wrapped)
        return _ByIdentity(value)

    def _follow(self, owner: Any, name: str) -> None:
        if (id(owner), name) not in self.named:
            get = getter_of(owner)
            self.named[id(owner), name] = Place(owner, name)
            self._getters.append(get)
            self._pending.append(get(name, ABSENT))

    def _follow_module(self, module: nn.Module) -> None:
        if (names := self._names.get(id(module))) is None:
            self._pending += vars(module), type(module)
            return
        kinds = [kind for kind in type(module).__mro__ if kind not in nn.Module.__mro__]
        for name in (*_ALWAYS_READ, *names):
            self._follow(vars(module), name)
        of_class = [name for name in (*_ALWAYS_READ, *names) if name not in vars(module)]
        # The list grows by the names that methods may reach as `type(self).name`.
        for name in of_class:
            for kind in kinds:
                self._follow(kind, name)
                method = vars(kind).get(name)
                if isinstance(method, FunctionType) and _is_users(
                    method.__globals__.get("__file__")
                ):
                    named = dict.fromkeys(filter(_is_attribute, _names_in(method.__code__)))
                    defined = (x for x in named if any(x in vars(base) for base in kinds))
                    of_class += [x for x in defined if x not in of_class]

    def _follow_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell may be empty.
                _ = cell.cell_contents
                self._follow(cell, "cell_contents")
        scope = function.__globals__
        if _package_of(scope.get("__name__")) in _OPAQUE:
            return
        self._pending += function.__defaults__, function.__kwdefaults__
        names, is_users = _names_in(function.__code__), _is_users(scope.get("__file__"))
        if is_users and not {"environ", "getenv"}.isdisjoint(names):
            self._pending.append(vars(os.environ))
        for name in filter(scope.__contains__, names):
            # A library's other globals are its registries and caches.
            if is_users or type(scope[name]) in (*_PLAIN, FunctionType):
                self._follow(scope, name)
            if isinstance(source := scope[name], ModuleType) and _is_users_module(source):
                for inner in filter(vars(source).__contains__, names):
                    self._follow(vars(source), inner)

    def _follow_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if _is_users_module(sys.modules.get(base.__module__)):
                for name, value in list(vars(base).items()):
                    if not name.startswith("__") or isinstance(value, FunctionType):
                        self._follow(base, name)

    def _follow_object(self, value: Any) -> None:
        self._pending += type(value), getattr(value, "__dict__", None)
        for base in type(value).__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, MemberDescriptorType):
                    self._follow(value, name)


def getter_of(owner: Any) -> Callable[[str, Any], Any]:
    """Returns a function that reads one of the owner's named places, or else gives a default."""
    table = vars(owner) if isinstance(owner, type) else owner
    return table.get if isinstance(table, Mapping) else partial(getattr, owner)


def _package_of(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _is_followed(kind: type) -> bool:
    is_made_in_python = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
    is_open = _package_of(kind.__module__) not in _OPAQUE or kind.__module__.startswith(_FOLLOWED)
    # Only an enum has a `_member_map_`.
    return is_made_in_python and is_open and not hasattr(kind, "_member_map_")


def _is_users(file: str | None) -> bool:
    """Returns whether a file holds the user's own code. A notebook's code has no file."""
    return not (file and (file.startswith(_INSTALLED) or "-packages" in file))


def _is_users_module(module: ModuleType | None) -> bool:
    scope = vars(module) if module else {}
    return _package_of(scope.get("__name__")) not in _OPAQUE and _is_users(scope.get("__file__"))


def _names_in(code: CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *chain.from_iterable(map(_names_in, inner))]


class Accesses(NamedTuple):
    # This maps the `id` of a module to the names that were read, in order.
    reads: dict[int, dict[str, None]]
    writes: list[Place]


@contextmanager
def recording_accesses(modules: Sequence[nn.Module]) -> Iterator[Accesses]:
    """Records the attributes that are assigned, and those that are read before they are.

    Dynamo, which traces the branches of `torch.cond`, cannot follow the hooks that do this. Once it
    starts, all attributes count as read.
    """
    tables = {id(module): vars(module) for module in modules}
    found, written = Accesses({key: {} for key in tables}, []), set[tuple[int, str]]()
    assign = nn.Module.__setattr__

    def get(module: nn.Module, name: str) -> Any:
        if (reads := found.reads.get(id(module))) is not None:
            if name == "__dict__":
                if _package_of(sys._getframe(1).f_globals.get("__name__")) not in _OPAQUE:
                    reads.update(dict.fromkeys(filter(_is_attribute, tables[id(module)])))
            elif _is_attribute(name) and (id(module), name) not in written:
                reads[name] = None
        return object.__getattribute__(module, name)

    def put(module: nn.Module, name: str, value: Any) -> None:
        assign(module, name, value)
        if name in tables.get(id(module), ()) and _is_attribute(name):
            written.add((id(module), name))
            found.writes.append(Place(tables[id(module)], name))

    def stop(*_: Any) -> None:
        if nn.Module.__getattribute__ is get:
            del nn.Module.__getattribute__
            nn.Module.__setattr__ = assign

    nn.Module.__getattribute__, nn.Module.__setattr__ = get, put
    callback_handler.register_start_callback(stop)
    try:
        yield found
    finally:
        callback_handler.remove_start_callback(stop)
        if nn.Module.__getattribute__ is not get:
            found.reads.update({id(module): _attributes_of(module) for module in modules})
        stop()


def _attributes_of(module: nn.Module) -> dict[str, None]:
    kinds = [kind for kind in type(module).__mro__ if kind not in nn.Module.__mro__]
    return dict.fromkeys(filter(_is_attribute, chain(*map(vars, (module, *kinds)))))


def _is_attribute(name: str) -> bool:
    return name not in _OF_PYTORCH and name not in DERIVED and not name.startswith("__")
