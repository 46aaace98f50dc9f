"""This module defines `iree_tensor_ext`, with which a dispatch reads and writes its tensors.

Inside IREE's dispatches, a tensor from outside is a binding: memory to load from and store to.
The interpreter holds a binding as anything that has a `shape`, and is indexed as an array is.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.kinds import INT
from refc.dialects.core.op import Operand, Operands, Property, Value
from refc.dialects.core.traits import READS_MEMORY, WRITES_MEMORY
from refc.dialects.core.types import INDEX, ElementType, TensorType
from refc.dialects.iree.assembly import Formatted
from refc.dialects.upstream.mixed_lists import check_indices, mixed
from refc.dialects.upstream.tensor.slices import Slicing

READONLY, READWRITE, WRITEONLY = "readonly", "readwrite", "writeonly"
_SLICE = "offsets = mixed($offsets) , sizes = mixed($sizes) , strides = mixed($strides) attr-dict"


class Access(NamedTuple):
    access: str
    tensor: TensorType


class BindingType(Data[Access], TypeAttribute):
    name = "iree_tensor_ext.dispatch.tensor"

    @property
    def access(self) -> str:
        return self.data.access

    @property
    def tensor(self) -> TensorType:
        return self.data.tensor

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Access:
        with parser.in_angle_brackets():
            access = parser.parse_optional_keyword_in((READONLY, READWRITE, WRITEONLY))
            if access is None:
                parser.raise_error("expected readonly, readwrite or writeonly")
            parser.parse_punctuation(":")
            if not isinstance(tensor := parser.parse_type(), TensorType):
                parser.raise_error("a dispatch binds a ranked tensor")
        return Access(access, tensor)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.access}:{self.tensor}>")


class BindingSlice(Formatted, Slicing):
    """This is the base of the ops that touch a slice of a binding."""

    @property
    def binding_type(self) -> BindingType:
        [binding] = self.group("binding")
        assert isinstance(binding.type, BindingType)
        return binding.type

    def check_access(self, part: Value, forbidden: str) -> None:
        access, tensor = self.binding_type.data
        self.require(access != forbidden, f"its binding is not {forbidden}")
        check_indices(self, self.group("dims"), tensor.shape.count(None), "the binding's sizes")
        self.check_slice(part, tensor)

    def covers_binding(self, part: Value) -> bool:
        """Returns whether the slice is plainly all of the binding."""
        tensor = self.binding_type.tensor
        offsets, sizes, strides = (mixed(*each) for each in self.lists)
        dims = iter(self.group("dims"))
        is_dense = set(offsets) <= {0} and set(strides) <= {1}
        whole = [next(dims) if size is None else size for size in tensor.shape]
        return part.type == tensor and is_dense and sizes == whole

    def region(self, env: Interpreter, part: Value) -> tuple[tuple[slice, ...], list[int]]:
        """Returns the index of the slice in its binding, and the shape that `part` has."""
        dims, [binding] = iter(env.ints(self.group("dims"))), self.group("binding")
        whole = tuple(next(dims) if n is None else n for n in self.binding_type.tensor.shape)
        env.require_equal(self, whole, tuple(env[binding].shape))
        offsets, sizes, strides = self.checked_lists(env, whole)
        if min(strides, default=1) < 1:
            raise self.runtime_error("needs positive strides")
        spans = zip(offsets, sizes, strides, strict=True)
        index = tuple(slice(first, first + size * step, step) for first, size, step in spans)
        return index, [sizes[d] for d in self.kept(part)]


class Load(BindingSlice):
    name = "iree_tensor_ext.dispatch.tensor.load"
    form = f"$binding , {_SLICE} : type($binding) dims($dims) -> type(results)"
    traits = READS_MEMORY
    binding = Operand(BindingType)
    dims = Operands(ElementType)
    offsets = Operands(ElementType)
    sizes = Operands(ElementType)
    strides = Operands(ElementType)

    def check(self) -> None:
        self.check_access(self.result, WRITEONLY)

    def evaluate(self, env: Interpreter) -> Any:
        index, shape = self.region(env, self.result)
        return np.array(env[self.binding][index]).reshape(shape)


class Store(BindingSlice):
    name = "iree_tensor_ext.dispatch.tensor.store"
    form = f"$value , $binding , {_SLICE} : type($value) -> type($binding) dims($dims)"
    traits = WRITES_MEMORY
    result_count = 0
    value = Operand()
    binding = Operand(BindingType)
    dims = Operands(ElementType)
    offsets = Operands(ElementType)
    sizes = Operands(ElementType)
    strides = Operands(ElementType)

    def check(self) -> None:
        self.check_access(self.value, READONLY)

    def evaluate(self, env: Interpreter) -> Any:
        (index, shape), value = self.region(env, self.value), env[self.value]
        env.require_equal(self, tuple(shape), value.shape)
        env[self.binding][index] = value.reshape(
            [len(range(x.start, x.stop, x.step)) for x in index]
        )


class Annotation(Formatted):
    """Gives its first operand, and tells IREE something about it that refc has no use for."""

    result_accepts = Attribute
    source = Operand(Attribute)

    def check(self) -> None:
        self.require(self.source.type == self.result.type, "the type is kept")

    def evaluate(self, env: Interpreter) -> Any:
        return env[self.source]


class TieBinding(Annotation):
    name = "flow.dispatch.tie_shape"
    form = "$source attr-dict : type(results) dims($dims)"
    dims = Operands(ElementType)


class WorkloadOrdinal(Annotation):
    name = "iree_tensor_ext.dispatch.workload.ordinal"
    form = "attr-dict $source , $ordinal : type(results)"
    ordinal = Property(INT)


class ComputeBarrierStart(Annotation):
    name = "iree_tensor_ext.compute_barrier.start"
    form = "$source : type($source) dims($dims) -> type(results) attributes"
    dims = Operands(ElementType)


class ComputeBarrierEnd(ComputeBarrierStart):
    name = "iree_tensor_ext.compute_barrier.end"


class WorkgroupCount(Formatted):
    """Stands for the numbers of workgroups that IREE's code generator will choose."""

    result_count = 3
    result_accepts = ElementType

    @classmethod
    def implied_results(cls, fields: Mapping[str, Any]) -> Iterable[Attribute]:
        return [INDEX] * 3

    def evaluate(self, env: Interpreter) -> Any:
        return [INDEX.dtype.type(1)] * 3  # The body of such a dispatch computes all of its results.


class CountFromSlice(WorkgroupCount):
    name = "iree_tensor_ext.dispatch.workgroup_count_from_slice"
    form = "attr-dict ( $workload )"
    workload = Operands(ElementType)


class CountOfSplitReduction(WorkgroupCount):
    name = "iree_tensor_ext.dispatch.workgroup_count_split_reduction_modifier"
    form = "attr-dict workgroups ( $x , $y , $z ) workload ( $workload )"
    x = Operand(ElementType)
    y = Operand(ElementType)
    z = Operand(ElementType)
    workload = Operands(ElementType)
