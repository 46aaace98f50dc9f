"""This module tests for tiny operands once in each stretch of arithmetic, not at each step.

The stretch runs as the device has it. If an operand on the way was tiny, it runs again with the
exact routines. It ends before anything but arithmetic sees one of its values.

    y = a * x                y0 = a * x;  z0 = y0 + b
    z = y + b        ->      if tiny(a) | tiny(x) | tiny(y0) | tiny(b):
    store z                      z1 = exact_add(exact_mul(a, x), b)
                             store phi(z0, z1)
"""

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from refc.runtime.gpu.exact.fast_paths import is_tiny
from refc.spirv.enums import Decoration, Op
from refc.spirv.function import Function, Value
from refc.spirv.module import Instruction, Module, Type

_ENDS_A_BLOCK = (
    Op.SelectionMerge,
    Op.LoopMerge,
    Op.Branch,
    Op.BranchConditional,
    Op.Return,
    Op.ReturnValue,
)
WIDENS_F16, ROUNDS_TO_F16 = "f32_from_f16", "f16_from_f32"  # These are helpers of the math library.
_DONT_INLINE = 2
_LARGE_TERM = 2.0**-10  # A sum with such a term is zero or far from tiny, whatever cancels.


class Suspect(NamedTuple):
    """An instruction that is right unless an operand is tiny."""

    type: Type  # Its operands have this type.
    operands: Sequence[int]
    routine: int  # This function is always right.


def speculate(module: Module, suspects: Mapping[int, Suspect]) -> None:
    """Rewrites every function. `suspects` are keyed by the id of their result."""
    sizes = {  # These are the magnitudes of the float constants.
        id: abs(np.array(words, "<u4").view(module.scalars[type].dtype).item())
        for op, type, id, *words in (x for x in module.declarations if x[0] == Op.Constant)
        if module.scalars[type].kind == "f"
    }
    functions, routines = module.functions(), {x.routine for x in suspects.values()}
    ordinary = {id for id, size in sizes.items() if not 0 < size < _LARGE_TERM}
    names = module.names()
    ordinary |= {
        x[2] for x in module.code if x[0] == Op.FunctionCall and names.get(x[3]) == WIDENS_F16
    }
    module.code = []
    for id, code in functions.items():
        if id in routines:  # Inlined at each use, they make a driver take five times as long.
            code[0] = (*code[0][:3], _DONT_INLINE, code[0][4])
        module.code += _Rewriter(module, suspects, sizes, ordinary, code).code()


class _Rewriter:
    def __init__(
        self,
        module: Module,
        suspects: Mapping[int, Suspect],
        sizes: Mapping[int, float],
        ordinary: set[int],
        code: Sequence[Instruction],
    ) -> None:
        self._module, self._suspects, self._sizes, self._old = module, suspects, sizes, code
        self._f = Function(module, None)  # Only its body is used.
        self._mentions = Counter(word for instruction in code for word in instruction[1:])
        # These are the suspects and what depends on them, by id.
        self._stretch: dict[int, Instruction] = {}
        self._ordinary = ordinary  # These values are known not to be tiny.

    def code(self) -> list[Instruction]:
        f, label = self._f, 0
        ends: dict[int, int] = {}  # It maps each old block to the last of those that it has become.
        for instruction in self._old:
            op, *words = instruction
            is_involved = not self._stretch.keys().isdisjoint(words)
            if self._is_arithmetic(instruction) and (is_involved or words[1] in self._suspects):
                self._stretch[words[1]] = instruction
                continue
            if self._stretch and (is_involved or op in _ENDS_A_BLOCK):
                self._write_stretch()
                self._stretch = {}
            if op == Op.Label:
                f.block = label = words[0]
            elif op == Op.Phi:
                words[3::2] = [ends[block] for block in words[3::2]]
            ends[label] = f.block
            f.body.append((op, *words))
        return f.body

    def _is_arithmetic(self, instruction: Instruction) -> bool:
        op = instruction[0]
        is_computed = op == Op.ExtInst or Op.ConvertFToU <= op <= Op.BitCount
        return is_computed and instruction[1] in self._module.scalars

    def _write_stretch(self) -> None:
        f, module, stretch = self._f, self._module, self._stretch
        inside = Counter(word for instruction in stretch.values() for word in instruction[1:])
        seen_later = [id for id in stretch if self._mentions[id] > inside[id]]
        tested: dict[int, Type] = {}
        for id in filter(self._suspects.__contains__, stretch):
            type, operands, _ = self._suspects[id]
            tested |= {x: type for x in operands if x not in self._ordinary}
            terms = {Op.FAdd: operands, Op.FSub: operands, Op.ExtInst: operands[2:]}
            if any(self._sizes.get(x, 0) >= _LARGE_TERM for x in terms.get(Op(stretch[id][0]), ())):
                self._ordinary.add(id)
        if not tested:
            self._copy({}, is_exact=False)
            return
        first = self._copy({id: module.new_id() for id in seen_later}, is_exact=False)
        before = f.block
        tests = [is_tiny(Value(f, first.get(id, id), type)) for id, type in tested.items()]
        with f.when(reduce(operator.or_, tests), is_rare=True):
            second = self._copy({id: module.new_id() for id in stretch}, is_exact=True)
            again = f.block
        for id in seen_later:
            f.do(Op.Phi, stretch[id][1], id, first[id], before, second[id], again)
            module.preamble[Op.Decorate].pop((Op.Decorate, id, Decoration.NoContraction), None)

    def _copy(self, renamed: dict[int, int], is_exact: bool) -> dict[int, int]:
        """Writes the stretch, with some of its values under other ids."""
        for id, (op, type, _, *words) in self._stretch.items():
            new = renamed.get(id, id)
            if is_exact and (suspect := self._suspects.get(id)):
                arguments = (renamed.get(x, x) for x in suspect.operands)
                self._f.do(Op.FunctionCall, type, new, suspect.routine, *arguments)
                continue
            literals = 2 * (op == Op.ExtInst)
            operands = (*words[:literals], *(renamed.get(x, x) for x in words[literals:]))
            self._f.body.append((op, type, new, *operands))
            if (Op.Decorate, id, Decoration.NoContraction) in self._module.preamble[Op.Decorate]:
                self._module.decorate(new, Decoration.NoContraction)
        return renamed
