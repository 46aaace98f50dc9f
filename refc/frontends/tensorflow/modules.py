"""Turns a `tf.Module` into one program, with public functions and a global for each variable."""

import inspect
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects.core.attributes import DenseAttr
from refc.dialects.core.op import last_op
from refc.dialects.core.types import element_of
from refc.dialects.iree.globals import Global, Load, Store
from refc.dialects.upstream.func import Func, entry_points
from refc.elements import NAMES
from refc.errors import CompileError
from refc.frontends.tensorflow.export import Exported, export, specs_in, tf
from refc.lowering.input.inline import inline
from refc.lowering.text import parse


def functions_of(module: Any, names: Sequence[str]) -> dict[str, Any]:
    """Returns the named functions, or else all the module's `tf.function`s with a signature."""
    if not names:
        members = inspect.getmembers_static(module, _is_function)
        names = [name for name, _ in members if _traces(getattr(module, name))]
    if not names:
        raise CompileError("the module has no tf.function with an input_signature")
    functions = {}
    for name in names:
        try:
            functions[name] = attrgetter(name)(module)
        except AttributeError:
            raise CompileError(f"the module has no function '{name}'") from None
    return functions


def program_of(module: Any, functions: Mapping[str, Any]) -> ModuleOp:
    traces = {name: _only_trace(name, function) for name, function in functions.items()}
    specs = specs_in([trace.structured_input_signature for trace in traces.values()])
    if all(spec.shape.is_fully_defined() for spec in specs):
        exports = {
            name: export(function, traces[name].structured_input_signature)
            for name, function in functions.items()
        }
        program = _joined(exports, dict(_paths_of_variables(module)))
    else:
        program = _with_dynamic_shapes(module, list(functions))
    for function in entry_points(program):
        function.attributes["iree.abi"] = StringAttr(_abi(traces[function.sym_name]))
    return program


def _is_function(member: Any) -> bool:
    return isinstance(member, tf.types.experimental.Callable)


def _traces(function: Any) -> list[Any]:
    """Returns the concrete functions that a SavedModel would hold."""
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return [function]
    return list(function._list_all_concrete_functions_for_serialization())


def _only_trace(name: str, function: Any) -> Any:
    traces = _traces(function) if _is_function(function) else []
    if len(traces) != 1:
        raise CompileError(f"'{name}' must be a tf.function with an input_signature")
    return traces[0]


def _paths_of_variables(module: Any) -> Iterator[tuple[int, str]]:
    """Yields the `id` of each variable's handle, with a path such as `layers.0.kernel`."""
    waiting: list[tuple[tuple[str, ...], Any]] = [((), module)]
    seen = {id(module)}
    for path, holder in waiting:
        if (handle := getattr(holder, "handle", None)) is not None:
            yield id(handle), ".".join(path)
            continue
        for name, child in tf.train.TrackableView.children(holder).items():
            if id(child) not in seen:
                seen.add(id(child))
                waiting.append(((*path, name), child))


def _joined(exports: Mapping[str, Exported], paths: Mapping[int, str]) -> ModuleOp:
    assigned = {id(v.handle) for exported in exports.values() for v in exported.assigned}
    declared: dict[int, Global] = {}
    functions = []
    for name, exported in exports.items():
        program = parse(exported.text, f"<tf.function {name}>")
        inline(program)
        [main] = entry_points(program)
        arguments = main.body.args[len(main.inputs) - len(exported.variables) :]
        for variable, argument in zip(exported.variables, arguments, strict=True):
            if (key := id(variable.handle)) not in declared:
                declared[key] = Global.build(
                    sym_name=paths.get(key, f"captured.{len(declared)}"),
                    sym_visibility="private",
                    held=argument.type,
                    is_mutable=key in assigned,
                    initial_value=DenseAttr.of(np.asarray(variable.numpy()), element_of(argument)),
                )
        loaded = [declared[id(v.handle)] for v in exported.variables]
        stored = [declared[id(v.handle)] for v in exported.assigned]
        functions.append(_with_globals(name, main, loaded, stored))
    return ModuleOp([*declared.values(), *functions])


def _with_globals(name: str, main: Func, loaded: list[Global], stored: list[Global]) -> Func:
    """Replaces the last arguments of `main` by loads of globals, and its last results by stores."""
    body = main.regions[0].detach_block(0)
    for variable in reversed(loaded):
        load = Load.build(variable.held, symbol=variable.sym_name)
        load.location = main.location
        Rewriter.insert_op(load, InsertPoint.at_start(body))
        body.args[-1].replace_all_uses_with(load.result)
        body.erase_arg(body.args[-1])
    returning = last_op(body)
    for variable in reversed(stored):
        *kept, value = returning.operands
        store = Store.build(symbol=variable.sym_name, value=value)
        store.location, returning.operands = main.location, kept
        Rewriter.insert_op(store, InsertPoint.before(returning))
    function = Func.define(name, body)
    function.location = main.location
    return function


def _with_dynamic_shapes(module: Any, names: list[str]) -> ModuleOp:
    """Lowers by TensorFlow's MLIR passes, which allow dynamic shapes but know fewer ops."""
    mlir = tf.mlir.experimental
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        try:
            graph = mlir.convert_saved_model(folder, ",".join(names))
            text = mlir.run_pass_pipeline(graph, "tf-lower-to-mlprogram-and-hlo")
            return parse(text, "<tf.Module>")
        except (tf.errors.OpError, CompileError) as error:
            advice = "this module needs a static shape in each input_signature"
            raise CompileError(f"{advice}: {error.message[:500]}") from None


def _abi(trace: Any) -> str:
    """Describes in IREE's JSON how flat tensors make up the arguments and the result."""
    args, kwargs = trace.structured_input_signature
    named = [(getattr(x, "name", None), x) for x in args] + sorted(kwargs.items())
    arguments = [
        ["named", name, _described(x)] if name else _described(x)
        for name, x in named
        if specs_in(x)
    ]
    outputs = trace.structured_outputs
    results = [] if outputs is None else [_described(outputs)]
    return json.dumps({"a": arguments, "r": results, "v": 1})


def _described(part: Any) -> list[Any]:
    if isinstance(part, Mapping):
        return ["sdict", *([key, _described(part[key])] for key in sorted(part))]
    if isinstance(part, list | tuple):
        return ["slist" if isinstance(part, list) else "stuple", *map(_described, part)]
    if not isinstance(part, tf.Tensor | tf.TensorSpec):
        raise CompileError(f"an exported function takes and gives dense tensors, not {part!r}")
    sizes = part.shape.as_list() if part.shape else []
    return ["ndarray", NAMES.get(np.dtype(part.dtype.as_numpy_dtype)), part.shape.rank, *sizes]
