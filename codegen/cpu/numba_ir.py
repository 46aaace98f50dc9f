"""This module turns a function of the kernel language into Numba's IR, from its syntax tree.

Numba's own front end replays the bytecode, which takes as long as its typing and lowering, and
leaves them many temporaries. Here each expression becomes one assignment:

    y = load(x, j, 8) * 2.0      ->      $0 = load(x, j, 8)
                                         y = $0 * 2.0
"""

import ast
import builtins
import operator
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any

from numba.core import bytecode, ir

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv",
    ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


def function_ir(python: Callable[..., Any], source: str) -> Any:
    [definition] = ast.parse(source).body
    assert isinstance(definition, ast.FunctionDef)
    return _Writer(python).function(definition)


def _refusal(node: ast.AST) -> TypeError:
    return TypeError(f"the kernel language has no `{ast.unparse(node)}`")


class _Writer:
    def __init__(self, python: Callable[..., Any]) -> None:
        self._identity = bytecode.FunctionIdentity.from_function(python)
        self._globals, self._locals = python.__globals__, set(python.__code__.co_varnames)
        self._loc = ir.Loc.from_function_id(self._identity)
        self._scope, self._numbers = ir.Scope(None, self._loc), count()
        self._blocks: dict[int, Any] = {}
        self._definitions = defaultdict[str, list[Any]](list)
        self._constants: dict[int | str, Any] = {}
        self._exits: list[int] = []  # These are the labels after the enclosing loops.
        self._reached: set[int] = set()
        self._block: Any = None  # It is None where no path leads, as after a `return`.

    def function(self, definition: ast.FunctionDef) -> Any:
        # The first block takes the arguments, and gains each constant as that is first used.
        self._blocks[self._label()] = self._first = self._block = ir.Block(self._scope, self._loc)
        names = self._identity.arg_names
        for position, name in enumerate(names):
            self._assign(ir.Arg(name, position, self._loc), name)
        self._block = None
        self._reached.add(body := self._label())
        self._start(body)
        self._statements([*definition.body, ast.Return()])
        self._first.append(ir.Jump(body, self._loc))
        # Numba visits blocks by their labels, and typing is quickest in the order of the source.
        labels = {old: new for new, old in enumerate(self._blocks)}
        for block in self._blocks.values():
            for field in ("target", "truebr", "falsebr"):
                if hasattr(block.terminator, field):
                    setattr(block.terminator, field, labels[getattr(block.terminator, field)])
        blocks = dict(enumerate(self._blocks.values()))
        rest = self._identity, self._loc, self._definitions, len(names), names
        return ir.FunctionIR(blocks, False, *rest)

    # Blocks

    def _label(self) -> int:
        return next(self._numbers)

    def _start(self, label: int) -> None:
        """Goes on in a new block, into which the current one falls."""
        self._jump(label)
        if label in self._reached:
            self._blocks[label] = self._block = ir.Block(self._scope, self._loc)

    def _end(self, terminator: Any, *labels: int) -> None:
        if self._block is not None:
            self._block.append(terminator)
            self._reached.update(labels)
        self._block = None

    def _jump(self, label: int) -> None:
        self._end(ir.Jump(label, self._loc), label)

    def _branch(self, test: ast.expr, if_true: int, if_false: int) -> None:
        match test:
            case ast.Constant(value=value):
                self._jump(if_true if value else if_false)
            case ast.UnaryOp(op=ast.Not()):
                self._branch(test.operand, if_false, if_true)
            case ast.BoolOp(op=op, values=[*firsts, last]):
                for operand in firsts:
                    rest = self._label()
                    ways = (rest, if_false) if isinstance(op, ast.And) else (if_true, rest)
                    self._branch(operand, *ways)
                    self._start(rest)
                self._branch(last, if_true, if_false)
            case _ if self._block is not None:
                truth = ir.Expr.call(self._constant(bool), [self._value(test)], (), self._loc)
                branch = ir.Branch(self._assign(truth), if_true, if_false, self._loc)
                self._end(branch, if_true, if_false)

    def _choose(self, test: ast.expr, then: Callable[[], Any], orelse: Callable[[], Any]) -> None:
        first, second, after = self._label(), self._label(), self._label()
        self._branch(test, first, second)
        for label, write in ((first, then), (second, orelse)):
            self._start(label)
            if self._block is not None:
                write()
            self._jump(after)
        self._start(after)

    # Statements

    def _statements(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if self._block is not None:
                self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                self._assign(self._expression(node.value), name)
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                copies = [self._assign(self._expression(value)) for value in values]
                for target, copy in zip(targets, copies, strict=True):
                    self._assign(copy, ast.unparse(target))
            case ast.AugAssign(target=ast.Name(id=name)):
                self._assign(self._expression(ast.BinOp(node.target, node.op, node.value)), name)
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                pass
            case ast.Expr():
                self._value(node.value)
            case ast.If():
                then, orelse = node.body, node.orelse
                write = self._statements
                self._choose(node.test, lambda: write(then), lambda: write(orelse))
            case ast.For(orelse=[]) | ast.While(orelse=[]):
                self._loop(node)
            case ast.Break():
                self._jump(self._exits[-1])
            case ast.Return():
                result = ir.Expr.cast(self._value(node.value or ast.Constant(None)), self._loc)
                self._end(ir.Return(self._assign(result), self._loc))
            case _:
                raise _refusal(node)

    def _loop(self, node: ast.For | ast.While) -> None:
        head, body, after, loc = self._label(), self._label(), self._label(), self._loc
        if isinstance(node, ast.While):
            self._start(head)
            self._branch(node.test, body, after)
        else:
            counter = self._assign(ir.Expr.getiter(self._value(node.iter), loc))
            self._start(head)
            step = self._assign(ir.Expr.iternext(counter, loc))
            index, goes_on = ir.Expr.pair_first(step, loc), ir.Expr.pair_second(step, loc)
            following = self._assign(index)
            self._end(ir.Branch(self._assign(goes_on), body, after, loc), body, after)
        self._start(body)
        if isinstance(node, ast.For):
            self._assign(following, ast.unparse(node.target))
        self._exits.append(after)
        self._statements(node.body)
        self._exits.pop()
        self._jump(head)
        self._start(after)

    # Expressions

    def _assign(self, value: Any, name: str = "", block: Any = None) -> Any:
        target = ir.Var(self._scope, name or f"${self._label()}", self._loc)
        (block or self._block).append(ir.Assign(value, target, self._loc))
        self._definitions[target.name].append(value)
        return target

    def _constant(self, value: Any) -> Any:
        if (key := id(value) if callable(value) else repr(value)) not in self._constants:
            loc = self._loc
            held = ir.Global(str(key), value, loc) if callable(value) else ir.Const(value, loc)
            self._constants[key] = self._assign(held, block=self._first)
        return self._constants[key]

    def _value(self, node: ast.expr) -> Any:
        value = self._expression(node)
        return value if isinstance(value, ir.Var) else self._assign(value)

    def _expression(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) if name in self._locals:
                return ir.Var(self._scope, name, self._loc)
            case ast.Call(keywords=[]):
                callee, *operands = map(self._value, (node.func, *node.args))
                return ir.Expr.call(callee, operands, (), self._loc)
            case ast.BinOp(op=op, right=right) | ast.Compare(ops=[op], comparators=[right]) if (
                type(op) in _OPERATORS
            ):
                function = getattr(operator, _OPERATORS[type(op)])
                return ir.Expr.binop(
                    function, self._value(node.left), self._value(right), self._loc
                )
            case ast.IfExp(body=then, orelse=orelse):
                name = f"${self._label()}"

                def give(value: ast.expr) -> Any:
                    return self._assign(self._expression(value), name)

                self._choose(node.test, lambda: give(then), lambda: give(orelse))
                return ir.Var(self._scope, name, self._loc)
        return self._constant(self._known(node))

    def _known(self, node: ast.expr) -> Any:
        """Returns the value of an expression that no call changes."""
        match node:
            case ast.Constant():
                return node.value
            case ast.Name(id=name) if name not in self._locals:
                return self._globals[name] if name in self._globals else getattr(builtins, name)
            case ast.Attribute():
                return getattr(self._known(node.value), node.attr)
            case ast.UnaryOp(op=ast.USub()):
                return -self._known(node.operand)
            case ast.BinOp(op=ast.Pow()):
                return self._known(node.left) ** self._known(node.right)
        raise _refusal(node)
