"""This module prints a kernel and its helpers. Arithmetic on data is never undefined in C."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from xdsl.ir import Block

from refc.abi.gpu import MOST_STATIC_SHARED_BYTES
from refc.codegen.clike.definitions import OPERATORS, WRAPPING, Definitions
from refc.codegen.clike.dialect import KERNEL_NAME, Dialect, Instruction
from refc.codegen.clike.names import Names
from refc.codegen.clike.text import Level, Text, call, cast, choice, infix, prefix
from refc.codegen.gpu.needs import helpers_of, needs_exact_fma
from refc.dialects import kernel
from refc.dialects.core.attributes import NumberAttr
from refc.dialects.core.op import Op, Value, ops_of, walk
from refc.dialects.core.types import BOOL, I64, INDEX, VectorType, element_of, integer_type
from refc.dialects.kernel import workgroup
from refc.dialects.upstream import arith, func
from refc.dialects.upstream.arith import expression_of

_LONGEST_INLINE = 60
_ZERO = Text("0")


def kernel_source(entry: kernel.Entry, dialect: Dialect) -> str:
    c = Definitions(dialect, entry.index_bits)
    helpers = [_Printer(c).helper(helper) for helper in helpers_of(entry)]
    main = _Printer(c).entry(entry)
    return "\n\n".join([*c.preamble(), *helpers, main]) + "\n"


def _root(pointer: Value) -> Value:
    while isinstance(pointer.owner, kernel.Offset):
        pointer = pointer.owner.pointer
    return pointer


def _is_statement(op: Op) -> bool:
    """Returns whether the op keeps its place. So do shuffles, which no `?:` may swallow."""
    return not (op.is_pure or isinstance(op, kernel.Get | kernel.Load | kernel.Call))


def _would_branch(op: Op, user: Op) -> bool:
    """Returns whether inlining puts float arithmetic in a `?:`, where threads could diverge."""
    is_choice = isinstance(user, arith.Arithmetic) and user.primitive == "select"
    return is_choice and not isinstance(op, kernel.Get | kernel.Load) and op.element_type.is_float


class _Printer:
    def __init__(self, c: Definitions) -> None:
        self._dialect, self._c, self._names = c.dialect, c, Names()
        self._texts: dict[Value, Text] = {}
        self._written: set[Value] = set()  # These pointers are stored through.
        # These indices come from sizes and counters alone. They cannot overflow, and C's operators
        # tell its compiler so.
        self._counts: set[Value] = set()
        self._lines: list[str] = []
        self._depth = 0

    # Functions

    def helper(self, op: func.Function) -> str:
        op.require(len(op.outputs) == 1, "a GPU's helper gives one result")
        parameters = ", ".join(f"{self._c.type(x.type)} {self._name(x)}" for x in op.body.args)
        result = self._c.type(op.outputs[0])
        with self._braces(f"{self._dialect.helper} {result} {op.sym_name}({parameters})"):
            self._block(op.body)
        return "\n".join(self._lines)

    def entry(self, op: kernel.Entry) -> str:
        ops, (task, *arguments) = walk(op), op.body.args
        writes = (x for x in ops if isinstance(x, kernel.Store | workgroup.Atomic))
        self._written = {_root(x.pointer) for x in writes}
        self._counts.update(op.body.args)
        has_barrier = any(isinstance(x, workgroup.Barrier) for x in ops)
        parameters = list(self._dialect.leading_parameters)
        with self._braces(""):
            self._define(task, cast(self._c.type(INDEX), Text(self._dialect.task)))
            for argument in arguments:
                if isinstance(argument.type, kernel.PointerType):
                    # Past a barrier, what other threads wrote must be read afresh.
                    is_restricted = not (has_barrier and argument in self._written)
                    parameters.append(self._pointer_parameter(argument, is_restricted))
                else:
                    parameters.append(self._scalar_parameter(argument))
            self._declare_shared([x for x in ops if isinstance(x, workgroup.Shared)])
            self._block(op.body)
        bounds = f"{op.threads}, {op.resident}" if op.resident else op.threads
        head = f"{self._dialect.kernel.format(threads=op.threads, bounds=bounds)} {KERNEL_NAME}("
        self._lines[0] = head + ",".join(f"\n    {text}" for text in parameters) + "\n) {"
        return "\n".join(self._lines)

    def _pointer_parameter(self, pointer: Value, is_restricted: bool) -> str:
        restrict, type = f"{self._dialect.restrict} " * is_restricted, self._pointer_type(pointer)
        if not self._dialect.takes_offsets:
            return f"{type} {restrict}{self._name(pointer)}"
        name = self._name(pointer)
        buffer, offset = (self._names.fresh(f"{name}_{part}") for part in ("buffer", "offset"))
        if pointer.uses:
            self._line(f"{type} {name} = ({type})({buffer} + {offset});")
        byte, size = (self._c.type(integer_type(bits, signed=False)) for bits in (8, 64))
        return f"{self._pointer_type(pointer, byte)} {restrict}{buffer}, {size} {offset}"

    def _scalar_parameter(self, scalar: Value) -> str:
        if self._c.held_as(element_of(scalar)) is I64:
            return f"{self._c.type(scalar.type)} {self._name(scalar)}"
        wide = self._names.fresh(f"wide_{scalar.name_hint}")
        if scalar.uses:
            self._define(scalar, cast(self._c.type(scalar.type), Text(wide)))
        return f"{self._c.type(I64)} {wide}"

    def _declare_shared(self, arrays: list[workgroup.Shared]) -> None:
        self._written.update(op.result for op in arrays)
        dynamic, whole, start = self._dialect.dynamic_shared, None, 0
        if dynamic and sum(op.bytes for op in arrays) > MOST_STATIC_SHARED_BYTES:
            self._line(dynamic.format(name=(whole := self._names.fresh("shared_bytes"))))
        for op in sorted(arrays, key=lambda op: -op.alignment):
            if whole:
                type = self._pointer_type(op.result)
                self._define(op.result, cast(type, infix(Text(whole), "+", Text(str(start)))))
                start += op.bytes
                continue
            type, name = self._c.stored_type(kernel.pointee(op.result)), self._name(op.result)
            fields = {"type": type, "name": name, "count": op.count, "alignment": op.alignment}
            self._line(self._dialect.shared.format(**fields))

    # Lines and names

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    def _name(self, value: Value) -> str:
        name = self._names.fresh(value.name_hint)
        self._texts[value] = Text(name)
        return name

    def _define(self, value: Value, text: Text) -> None:
        self._line(f"{self._type(value)} {self._name(value)} = {text};")

    # Statements

    def _block(self, block: Block) -> None:
        ops = ops_of(block)
        # A value may be inlined into a use with as many statements before it as the value has.
        stretches = dict(zip(ops, accumulate(map(_is_statement, ops), initial=0), strict=False))
        for op in ops:
            if _is_statement(op):
                self._statement(op)
                continue
            text = self._texts[op.result] = self._expression(op)
            user = op.result.get_user_of_unique_use()
            moves = (
                isinstance(user, Op)
                and stretches.get(user) == stretches[op]
                and not isinstance(user, kernel.For | kernel.Splat)  # These repeat an operand.
                and not _would_branch(op, user)
                and not op.result.name_hint
                and len(text.code) <= _LONGEST_INLINE
            )
            if not (moves or isinstance(op, arith.Constant | kernel.Shuffle)):
                self._define(op.result, text)

    def _statement(self, op: Op) -> None:
        xs = [self._texts[value] for value in op.operands]
        match op:
            case kernel.For():
                self._counts.add(op.body.args[0])
                name, type = self._name(op.body.args[0]), self._c.type(INDEX)
                test = infix(Text(name), "<", xs[1])
                step = f"{name}++" if expression_of(op.step).known == 1 else f"{name} += {xs[2]}"
                with self._braces(f"for ({type} {name} = {xs[0]}; {test}; {step})"):
                    self._block(op.body)
            case kernel.If():
                with self._braces(f"if ({xs[0]})"):
                    self._block(op.body)
            case kernel.While():
                with self._braces("for (;;)"):
                    self._block(op.test)
                    self._block(op.body)
            case kernel.Condition():
                self._line(f"if ({prefix('!', xs[0])}) break;")
            case kernel.Variable():
                type = self._c.type(op.initial.type)
                self._line(f"{type} {self._name(op.result)} = {xs[0]};")
            case kernel.Set():
                self._line(f"{xs[0]} = {xs[1]};")
            case kernel.Store():
                guard = f"if ({xs[3]}) " if op.mask else ""
                self._line(f"{guard}{self._place(op, op.value)} = {xs[2]};")
            case workgroup.Shared():
                pass  # It is declared already.
            case workgroup.Barrier():
                self._line(self._dialect.barrier)
            case func.Return():
                if xs:
                    self._line(f"return {xs[0]};")
            case kernel.Prefetch():
                pass  # A GPU hides latency by running other threads.
            case _ if len(op.results) == 1:
                self._define(op.result, self._instruction(op))
            case _:
                self._line(f"{self._instruction(op)};")

    def _instruction(self, op: Op) -> Text:
        """Returns a call of the dialect's function for an op, after declaring several results."""
        if (found := self._dialect.instruction(op)) is None:
            raise op.error("cannot be emitted for this target")
        types, outs = [self._c.type(result.type) for result in op.results], list[Text]()
        parameters = [f"{self._type(x)} x{n}" for n, x in enumerate(op.operands)]
        if len(types) == 1:
            found = Instruction(found.name, f"{types[0]} r0;\n    {found.body}\n    return r0;")
        else:
            parameters += [f"{type}& r{n}" for n, type in enumerate(types)]
            outs = [Text(self._name(result)) for result in op.results]
            if outs:
                self._line(f"{types[0]} {', '.join(map(str, outs))};")
        gives = types[0] if len(types) == 1 else "void"
        name = self._c.function(found.name, gives, parameters, found.body)
        return call(name, *(self._texts[x] for x in op.operands), *outs)

    def _type(self, value: Value) -> str:
        if isinstance(value.type, kernel.PointerType):
            return self._pointer_type(value)
        if isinstance(value.type, kernel.VariableType):
            return f"{self._c.type(value.type.data)}&"
        return self._c.type(value.type)

    # Memory

    def _pointer_type(self, pointer: Value, pointee: str | None = None) -> str:
        root, dialect = _root(pointer), self._dialect
        is_shared = isinstance(root.owner, workgroup.Shared)
        space = dialect.shared_space if is_shared else dialect.global_space
        pointee = pointee or self._c.stored_type(kernel.pointee(pointer))
        return f"{space}{'const ' * (root not in self._written)}{pointee}*"

    def _address(self, pointer: Value, offset: Value) -> Text:
        base = self._texts[pointer]
        return base if expression_of(offset).known == 0 else infix(base, "+", self._texts[offset])

    def _place(self, op: kernel.Load | kernel.Store, value: Value) -> Text:
        if not isinstance(value.type, VectorType):
            return Text(f"{self._texts[op.pointer].within(Level.ATOM)}[{self._texts[op.offset]}]")
        op.require(op.offset.type is INDEX and not op.mask, "a GPU's vector lies whole in memory")
        type = self._pointer_type(op.pointer, self._c.type(value.type))
        address = self._address(op.pointer, op.offset)
        pointer = self._dialect.vector_cast.format(type=type, address=address)
        return Text(f"*{pointer}", Level.PREFIX)

    # Expressions

    def _expression(self, op: Op) -> Text:
        xs, type = [self._texts[value] for value in op.operands], op.result.type
        match op:
            case arith.Constant(value=NumberAttr() as number):
                self._counts.add(op.result)
                return self._c.literal(number)
            case arith.Arithmetic() if not isinstance(type, VectorType):
                return self._arithmetic(op, xs)
            case kernel.Get():
                return xs[0]
            case kernel.Load():
                value = _from_memory(self._place(op, op.result), op.result)
                return choice(xs[2], value, _ZERO) if op.mask else value
            case kernel.Offset():
                moved = self._address(op.pointer, op.offset)
                is_cast = type != op.pointer.type
                return cast(self._pointer_type(op.result), moved) if is_cast else moved
            case kernel.Shuffle() if len(op.lanes) == 1 and isinstance(op.lhs.type, VectorType):
                side, lane = divmod(op.lanes[0], op.lhs.type.lanes)
                return _from_memory(Text(f"{xs[side]}.s{lane:x}"), op.result)
            case workgroup.Pack() | kernel.Splat() if isinstance(type, VectorType):
                return self._c.pack(type, xs * (type.lanes // len(xs)))
            case workgroup.Thread():
                self._counts.add(op.result)
                return cast(self._c.type(INDEX), Text(self._dialect.thread))
            case kernel.Call():
                return call(op.callee, *xs)
        return self._instruction(op)

    def _arithmetic(self, op: arith.Arithmetic, xs: list[Text]) -> Text:
        primitive, element = op.primitive, element_of(op.arguments[-1])
        if primitive == "convert":
            return self._c.convert(xs[0], element, op.element_type)
        if primitive == "bitcast":
            return self._c.bitcast(xs[0], element, op.element_type)
        if primitive == "fma" and not needs_exact_fma(op):
            return call(self._dialect.builtins[f"fma {element}"], *xs)
        if element is INDEX and self._counts.issuperset(op.arguments[primitive == "select" :]):
            self._counts.add(op.result)
            if primitive in WRAPPING:
                return infix(xs[0], OPERATORS[primitive], xs[1])
        return self._c.apply(primitive, xs, element, expression_of(op.arguments[-1]).known)


def _from_memory(stored: Text, value: Value) -> Text:
    return infix(stored, "!=", _ZERO) if value.type is BOOL else stored
