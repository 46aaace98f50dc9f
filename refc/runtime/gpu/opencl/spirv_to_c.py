"""This module prints SPIR-V functions as OpenCL C, so that a routine is written once for both.

It knows what the exact routines use: arithmetic, calls, and the branches of `Function.only_if`.
"""

from collections.abc import Iterator, Sequence

from refc.spirv.enums import Op, OpenCl
from refc.spirv.module import Instruction, Module

_TYPES = {"b1": "bool", "u32": "uint", "u64": "ulong", "f32": "float", "f64": "double"}
_OPERATORS = {
    "+": (Op.IAdd, Op.FAdd), "-": (Op.ISub, Op.FSub), "*": (Op.IMul, Op.FMul), "/": (Op.FDiv,),
    "&": (Op.BitwiseAnd, Op.LogicalAnd), "|": (Op.BitwiseOr, Op.LogicalOr), "^": (Op.BitwiseXor,),
    "<<": (Op.ShiftLeftLogical,), ">>": (Op.ShiftRightLogical, Op.ShiftRightArithmetic),
    "==": (Op.IEqual, Op.FOrdEqual), "!=": (Op.INotEqual, Op.FUnordNotEqual),
    "<": (Op.ULessThan, Op.SLessThan, Op.FOrdLessThan),
    "<=": (Op.ULessThanEqual, Op.SLessThanEqual, Op.FOrdLessThanEqual),
}  # fmt: skip
# Assigning a value converts it to the type of the result.
_EXPRESSIONS: dict[int, str] = {
    **{op: f"{{0}} {symbol} {{1}}" for symbol, ops in _OPERATORS.items() for op in ops},
    **dict.fromkeys((Op.FConvert, Op.UConvert, Op.ConvertSToF, Op.ConvertFToU), "{0}"),
    Op.ConvertFToS: "(int){0}",
    Op.Bitcast: "as_{type}({0})",
    Op.LogicalNot: "!{0}",
    Op.IsNan: "{0} != {0}",
    Op.Select: "{0} ? {1} : {2}",
}
# They are on 32 bits.
_SIGNED = (Op.ShiftRightArithmetic, Op.SLessThan, Op.SLessThanEqual, Op.ConvertSToF)


def functions_in_c(module: Module) -> str:
    """Prints each function under its name, after those that it calls."""
    printer, functions = _Printer(module), module.functions()
    ordered: dict[int, None] = {}

    def add(id: int) -> None:
        for instruction in functions[id]:
            if instruction[0] == Op.FunctionCall:
                add(instruction[3])
        ordered[id] = None

    for id in functions:
        add(id)
    return "".join(f"{line}\n" for id in ordered for line in printer.lines(functions[id]))


class _Printer:
    def __init__(self, module: Module) -> None:
        self._types = {id: _TYPES[str(type)] for id, type in module.scalars.items()}
        self._texts = module.names()
        for op, *operands in module.declarations:
            if op == Op.Constant:
                type, id, *words = operands
                bits = sum(word << 32 * n for n, word in enumerate(words))
                literal = f"{bits:#x}{'ul' if len(words) == 2 else 'u'}"
                is_float = module.scalars[type].kind == "f"
                self._texts[id] = f"as_{self._types[type]}({literal})" if is_float else literal

    def _text(self, id: int) -> str:
        return self._texts.get(id, f"v{id}")

    def lines(self, code: Sequence[Instruction]) -> Iterator[str]:
        (_, result, name, *_), *body = code
        parameters = [x for x in body if x[0] == Op.FunctionParameter]
        listed = ", ".join(f"{self._types[type]} v{id}" for _, type, id in parameters)
        yield f"static inline {self._types[result]} {self._text(name)}({listed}) {{"
        # A value is declared first, since a phi reads it after its branch has closed.
        values = [x for x in body if x[0] in (*_EXPRESSIONS, Op.ExtInst, Op.FunctionCall, Op.Phi)]
        yield " ".join(f"{self._types[type]} v{id};" for _, type, id, *_ in values)
        conditions = []
        for op, *operands in body[len(parameters) :]:
            if op == Op.BranchConditional:
                conditions.append(self._text(operands[0]))
                yield f"if ({conditions[-1]}) {{"
            elif op == Op.Phi:
                _, id, inside, _, otherwise, _ = map(self._text, operands)
                yield f"}} {id} = {conditions.pop()} ? {inside} : {otherwise};"
            elif op == Op.ReturnValue:
                yield f"return {self._text(operands[0])}; }}"
            elif op not in (Op.Label, Op.Branch, Op.SelectionMerge, Op.FunctionEnd):
                yield f"v{operands[1]} = {self._expression(op, operands[0], operands[2:])};"

    def _expression(self, op: int, type: int, operands: Sequence[int]) -> str:
        xs = [f"(int){x}" if op in _SIGNED else x for x in map(self._text, operands)]
        if op == Op.ExtInst:
            return f"{OpenCl(operands[1]).name}({', '.join(xs[2:])})"
        if op == Op.FunctionCall:
            return f"{xs[0]}({', '.join(xs[1:])})"
        return _EXPRESSIONS[op].format(*xs, type=self._types[type])
