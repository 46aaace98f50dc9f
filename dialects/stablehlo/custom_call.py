"""This module defines custom calls. A subclass computes some targets, and the host the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    MemRefType,
    StringAttr,
    TupleType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, Block
from xdsl.parser import Parser
from xdsl.printer import Printer

from refc.abi.signatures import TensorSpec
from refc.dialects.core import syntax
from refc.dialects.core.config import Config, plain
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import FLAG, INT, INTS, STRING, SYMBOL, Kind, list_kind
from refc.dialects.core.op import Op, Operands, Property, Terminator, Value
from refc.dialects.core.traits import UNKNOWN_EFFECTS
from refc.dialects.core.types import ElementType, TensorType, tensor_type
from refc.dialects.stablehlo.asynchronous import FutureType
from refc.dialects.stablehlo.attributes import Dims, record
from refc.dialects.stablehlo.tuples import VALUES, leaf_types, leaves, nested, types_match
from refc.dialects.upstream.func import function_named
from refc.errors import failed_assertion
from refc.host import calls

__all__ = ["CustomCall", "ExternalCall", "ShapeAssertion", "WithComputation"]

_CALL_VALUES = VALUES | MemRefType | FutureType | UnrankedTensorType
_TYPED_FFI = 4  # This `api_version` has a dictionary as its configuration.


@dataclass(frozen=True)
class Alias:
    output_tuple_indices: Dims = ()
    operand_index: int = 0
    operand_tuple_indices: Dims = ()


_ALIASES = list_kind(record("output_operand_alias", Alias, spells_defaults=True))
_BACKEND_CONFIG = Kind[Attribute](
    "a string or a dictionary",
    lambda a: a if isinstance(a, StringAttr | DictionaryAttr) else None,
    lambda a: a,
)


class CustomCall(Op):
    """Calls a target. `create` gives an instance of the subclass that lists it in `targets`."""

    name = "stablehlo.custom_call"
    traits = UNKNOWN_EFFECTS
    result_count = None
    result_accepts = _CALL_VALUES
    has_more_regions = True  # `WithComputation` has one.
    targets: ClassVar[tuple[str, ...]] = ()
    _classes: ClassVar[dict[str, type["CustomCall"]]] = {}

    inputs = Operands(_CALL_VALUES)
    call_target_name = Property(STRING)
    has_side_effect = Property(FLAG, default=False)
    backend_config = Property(_BACKEND_CONFIG, default=StringAttr(""))
    api_version = Property(INT, default=1)
    called_computations = Property(list_kind(SYMBOL), default=())
    operand_layouts = Property(list_kind(INTS), default=())
    result_layouts = Property(list_kind(INTS), default=())
    output_operand_aliases = Property(_ALIASES, default=())
    # These operands hold the results' shapes.
    indices_of_shape_operands = Property(INTS, default=())

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._classes.update(dict.fromkeys(vars(cls).get("targets", ()), cls))

    @classmethod
    def create(cls, **parts: Any) -> Any:
        given = {**parts.get("attributes", {}), **parts.get("properties", {})}
        target = given.get("call_target_name")
        name = target.data if isinstance(target, StringAttr) else ""
        return super(CustomCall, cls._classes.get(name, ExternalCall)).create(**parts)

    @property
    def config(self) -> Config:
        """Returns the entries of `backend_config`, or that string itself under its own name."""
        for given in (self.backend_config, self.attributes.get("mhlo.backend_config")):
            if isinstance(given, DictionaryAttr):
                try:
                    return dict(plain(given))
                except ValueError as error:
                    raise self.error(f"cannot pass its backend_config: {error}") from None
        text = plain(self.backend_config)
        return {"backend_config": text} if text else {}

    @property
    def arguments(self) -> list[Value]:
        """Returns the operands that are for the target."""
        return [x for n, x in enumerate(self.inputs) if n not in self.indices_of_shape_operands]

    def check(self) -> None:
        self.require(0 <= self.api_version <= _TYPED_FFI, "api_version is from 0 to 4")
        if "backend_config" in self.properties:
            is_typed = self.api_version == _TYPED_FFI
            fits = isinstance(self.backend_config, DictionaryAttr) == is_typed
            self.require(fits, "backend_config is a dictionary for api_version 4, else a string")
        self.require(len(self.regions) <= isinstance(self, WithComputation), "it has no region")
        self._check_layouts()
        self._check_aliases()
        if shapes := self.indices_of_shape_operands:
            results = leaf_types(self.result_types)
            fits = len(shapes) == len(results) and all(map(self._gives_shape, shapes, results))
            self.require(fits, "indices_of_shape_operands names a shape for each result")

    def _gives_shape(self, position: int, result: Attribute) -> bool:
        shape = self.operand_types[position] if 0 <= position < len(self.inputs) else None
        if not (isinstance(shape, TensorType) and isinstance(result, TensorType)):
            return False
        return shape.shape == (result.rank,) and shape.element.is_integer

    def _check_layouts(self) -> None:
        """Layouts say how a target wants its bytes ordered. They do not change the meaning."""
        given = [key in self.properties for key in ("operand_layouts", "result_layouts")]
        self.require(given[0] == given[1], "it has layouts for both operands and results, or none")
        if not given[0]:
            return
        whole = self._result_type
        results = whole.types.data if isinstance(whole, TupleType) else (whole,)
        for types, layouts in (
            (self.operand_types, self.operand_layouts),
            (results, self.result_layouts),
        ):
            self.require(len(types) == len(layouts), "each operand and result has a layout")
            for type, layout in zip(types, layouts, strict=True):
                self.require(not isinstance(type, TupleType), "what has a layout is not a tuple")
                rank = len(type.shape) if isinstance(type, TensorType | MemRefType) else 0
                self.require(sorted(layout) == [*range(rank)], "a layout permutes the dimensions")

    @property
    def _result_type(self) -> Attribute:
        return self.result.type if len(self.results) == 1 else _tuple_of(self.result_types)

    def _check_aliases(self) -> None:
        outputs, operands = [], []
        for alias in self.output_operand_aliases:
            path = (alias.operand_index, *alias.operand_tuple_indices)
            operand = _part(_tuple_of(self.operand_types), path)
            output = _part(self._result_type, alias.output_tuple_indices)
            self.require(operand and output, "the indices of an alias are in range")
            self.require(operand == output, "what is aliased has one type")
            if isinstance(operand, MemRefType):
                outputs.append(alias.output_tuple_indices)
                operands.append(path)
        if not isinstance(self, BufferCall):
            is_paired = sorted(outputs) == list(_buffers_in(self._result_type))
            self.require(is_paired, "each buffer that it gives is in one alias")
            self.require(len(set(operands)) == len(operands), "a buffer is aliased at most once")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        target = parser.parse_symbol_name()
        operands = syntax.parse_operands_in_parens(parser)
        return syntax.parse_rest(cls, parser, operands, {"call_target_name": target})

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(StringAttr(self.call_target_name))
        printer.print_operands(self.operands)
        syntax.print_rest(self, printer, ["call_target_name"], short=False)


def _tuple_of(types: Sequence[Any]) -> TupleType:
    return TupleType(ArrayAttr(types))


def _part(type: Attribute, path: Sequence[int]) -> Attribute | None:
    for index in path:
        if not (isinstance(type, TupleType) and 0 <= index < len(type.types)):
            return None
        type = type.types.data[index]
    return type


def _buffers_in(type: Attribute, path: Dims = ()) -> Iterator[Dims]:
    if isinstance(type, MemRefType):
        yield path
    elif isinstance(type, TupleType):
        for index, part in enumerate(type.types):
            yield from _buffers_in(part, (*path, index))


class ExternalCall(CustomCall):
    """Calls a Python function, which sees a tuple as its elements."""

    @property
    def aliased(self) -> dict[int, Value]:
        """Returns the operand that each result aliases, by position, if there is no tuple."""
        if any(isinstance(type, TupleType) for type in (*self.operand_types, *self.result_types)):
            return {}
        return {
            (*alias.output_tuple_indices, 0)[0]: self.inputs[alias.operand_index]
            for alias in self.output_operand_aliases
        }

    def check_can_run(self) -> None:
        """Checks what the verifier does not, since a program's targets may be defined elsewhere."""
        if calls.find_target(self.call_target_name) is None:
            raise self.error(calls.unknown_target(self.call_target_name))
        for type in leaf_types((*self.operand_types, *self.result_types)):
            if not isinstance(type, TensorType):
                raise self.error(f"on {type} is not supported")

    def evaluate(self, env: Interpreter) -> Any:
        self.check_can_run()
        types = [t for t in leaf_types(self.result_types) if isinstance(t, TensorType)]
        shapes = [tuple(env[self.inputs[n]].tolist()) for n in self.indices_of_shape_operands]
        wanted = [
            TensorSpec(shape, type.element.dtype)
            for shape, type in zip(shapes or [t.shape for t in types], types, strict=True)
        ]
        for position, source in self.aliased.items():
            wanted[position] = wanted[position]._replace(shape=env[source].shape)
        arguments = leaves(env.all(self.arguments))
        results = calls.call(self.call_target_name, arguments, self.config, wanted, self.where)
        return nested(self.result_types, iter(results))


class WithComputation(CustomCall):
    """Computes a target with a function of the program, such as a comparator.

    `prepare-custom-calls` copies that function into a region, as a reducer would be.
    """

    @property
    def computation(self) -> Block:
        if self.regions:
            return self.blocks[0]
        self.require(len(self.called_computations) == 1, "it names one computation")
        return function_named(self.called_computations[0], self).body

    def check(self) -> None:
        super().check()
        self.require(isinstance(self.computation.last_op, Terminator), "its computation returns")


class ShapeAssertion(CustomCall):
    """Checks `@shape_assertion(condition, values...)`, which `jax.export` emits."""

    targets = ("shape_assertion",)
    error_message = Property(STRING, default="a shape assertion failed")

    def check(self) -> None:
        super().check()
        scalars = (t for t in self.operand_types if isinstance(t, TensorType) and not t.rank)
        kinds = "".join(type.element.kind for type in scalars)
        fits = kinds == "b" + "i" * (len(self.inputs) - 1) and not self.results
        self.require(fits, "@shape_assertion takes a condition and integer scalars")

    def evaluate(self, env: Interpreter) -> Any:
        holds, *values = env.ints(self.inputs)
        if not holds:
            raise failed_assertion(self.error_message, values, self.where)


class BufferCall(ExternalCall):
    """Stands for a call on buffers, which verifies but does not run."""

    targets = ("CreateBuffer", "Pin", "Unpin")

    def check(self) -> None:
        super().check()
        takes, gives = {
            "CreateBuffer": ([], [MemRefType]),
            "Pin": ([TensorType], [MemRefType]),
            "Unpin": ([MemRefType], [TensorType]),
        }[self.call_target_name]
        found = [[type(t) for t in side] for side in (self.operand_types, self.result_types)]
        self.require(
            found == [takes, gives], f"@{self.call_target_name} has its kinds of operand and result"
        )
        if takes:
            tensors = [_as_tensor(t) for t in (*self.operand_types, *self.result_types)]
            self.require(types_match(tensors[:1], tensors[1:]), "the buffer is like the tensor")

    def check_can_run(self) -> None:
        raise self.error("on buffers is not supported")


def _as_tensor(type: Attribute) -> Attribute:
    if isinstance(type, MemRefType) and isinstance(element := type.element_type, ElementType):
        return tensor_type([n if n >= 0 else None for n in type.get_shape()], element)
    return type
