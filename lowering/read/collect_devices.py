"""Lists on the module every device that the program names, with the default first.

A program may declare a device, promise one, or name one in JAX's metadata. Later passes read only
the list, and the affinities of ops. So the affinity of an argument or a result becomes a barrier:

    util.global @gpu : !hal.device                 module attributes {refc.devices = [@gpu]}
    func.func @f(%x {stream.affinity = @gpu})  ->  func.func @f(%x) {
                                                     %y = flow.tensor.barrier %x on @gpu
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from refc.dialects import flow
from refc.dialects.core.op import Value, describe_location
from refc.dialects.core.types import TensorType
from refc.dialects.iree import hal
from refc.dialects.upstream.func import Func
from refc.errors import CompileError

MAX_DEVICES = 64
_SIGNATURE_KEYS = (hal.PIN, "iree.abi.affinity")


def collect_devices(module: ModuleOp) -> None:
    """Lists the devices on the module, in place of their declarations."""
    declared = _take_declarations(module)
    for op in list(module.walk()):
        _pin_by_metadata(op)
        if isinstance(op, Func) and len(op.regions) == 1:
            _pin_signature(op)
    modules = [op for op in module.walk() if isinstance(op, ModuleOp)]
    defaults = [
        (op, op.attributes.pop(key))
        for op in modules
        for key in (hal.DEFAULT, hal.PIN)
        if key in op.attributes
    ]
    for op in modules:
        declared += _listed(op)
    used = [_checked(*mention, declared) for mention in (*defaults, *_mentions(module))]
    names = dict.fromkeys([*used[: len(defaults)], *declared, *used])
    if len(names) > MAX_DEVICES:
        raise _error(module, f"a program names at most {MAX_DEVICES} devices")
    if names:
        module.attributes[hal.DEVICES] = ArrayAttr(map(hal.Promise, names))


def _error(op: Operation, cause: str) -> CompileError:
    return CompileError(cause, describe_location(op.location))


def _take_declarations(module: ModuleOp) -> list[str]:
    names = []
    for op in [op for op in module.walk() if op.name == "util.global" and not op.results]:
        fields = op.properties | op.attributes
        name = fields.get("sym_name")
        if isinstance(fields.get("type"), hal.DeviceType) and isinstance(name, StringAttr):
            names.append(name.data)
            Rewriter.erase_op(op)
    return names


def _listed(module: ModuleOp) -> list[str]:
    """Returns the devices that printed IR already lists."""
    listed = module.attributes.get(hal.DEVICES, ArrayAttr([]))
    items = listed if isinstance(listed, ArrayAttr) else [listed]
    return [_checked(module, item, []) for item in items]


def _pin_by_metadata(op: Operation) -> None:
    """JAX writes `set_xla_metadata(refc_device="name")` as a frontend attribute."""
    metadata = op.attributes.get("mhlo.frontend_attributes")
    if isinstance(metadata, DictionaryAttr) and "refc_device" in metadata.data:
        rest = dict(metadata.data)
        name = rest.pop("refc_device")
        op.attributes[hal.PIN] = hal.Promise(name.data) if isinstance(name, StringAttr) else name
        op.attributes["mhlo.frontend_attributes"] = DictionaryAttr(rest)


def _pin_signature(function: Func) -> None:
    """Inserts a barrier for each argument and each result that has an affinity."""

    def barrier(value: Value, affinity: Attribute, before: Operation) -> Value:
        op = flow.Barrier.build(value.type, source=value)
        op.properties[op.key_of_target()], op.location = affinity, function.location
        Rewriter.insert_op(op, InsertPoint.before(before))
        return op.result

    blocks = [block for block in function.blocks if block.first_op]
    for block in blocks[:1]:
        start = next(iter(block.ops))
        for position, affinity in _affinities(function, "arg_attrs", block.args):
            argument = block.args[position]
            uses, moved = list(argument.uses), barrier(argument, affinity, start)
            for use in uses:
                use.operation.operands[use.index] = moved
    for end in (block.last_op for block in blocks):
        if end and end.name.endswith(".return"):
            for position, affinity in _affinities(function, "res_attrs", end.operands):
                end.operands[position] = barrier(end.operands[position], affinity, end)


def _affinities(
    function: Func, key: str, values: Sequence[Value]
) -> Iterator[tuple[int, Attribute]]:
    """Yields the position and the affinity of each tensor among `values` that has one."""
    listed = (function.properties | function.attributes).get(key)
    pairs = zip(values, listed.data if isinstance(listed, ArrayAttr) else (), strict=False)
    for position, (value, hints) in enumerate(list(pairs)):
        if isinstance(hints, DictionaryAttr) and isinstance(value.type, TensorType):
            yield from ((position, hints.data[k]) for k in _SIGNATURE_KEYS if k in hints.data)


def _mentions(module: ModuleOp) -> Iterator[tuple[Operation, Attribute]]:
    for op in module.walk():
        if hal.device_of(op) == hal.STAGING and op.name.endswith(".alloca"):
            continue
        keys = (hal.PIN, op.key_of_target()) if isinstance(op, flow.Transfer) else (hal.PIN,)
        fields = op.properties | op.attributes
        yield from ((op, fields[key]) for key in keys if key in fields)


def _checked(op: Operation, affinity: Attribute, declared: Sequence[str]) -> str:
    name = hal.DEVICE.decode(affinity)
    if name is None:
        found = str(affinity)[:100]
        raise _error(op, f"{op.name} has the affinity {found}; use {hal.DEVICE.description}")
    if name not in declared and (declared or isinstance(affinity, hal.Declared)):
        known = ", ".join(f"@{device}" for device in declared) or "none"
        cause = f"names the unknown device @{name}; the program declares {known}"
        raise _error(op, f"{op.name} {cause}")
    return name
