"""This module probes what a driver does, where Vulkan promises too little or drivers err."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from refc.elements import Array
from refc.runtime.gpu.device import Address, Launch, Unavailable
from refc.runtime.gpu.exact.legalize import Floats, declare_modes, rounded_half, widened_half
from refc.runtime.gpu.vulkan.api import GET_A_DRIVER, string
from refc.runtime.gpu.vulkan.device import VulkanDevice
from refc.spirv import shader
from refc.spirv.enums import Capability, Mode
from refc.spirv.function import Function, Value, fma
from refc.spirv.module import F32, F64, U32, Type

_LONG_LOOP = 70_000  # Old versions of lavapipe end a loop after 65,535 iterations.


def require_long_loops(device: VulkanDevice) -> None:
    def count_up(stop: Value) -> list[Value]:
        count, mixed = stop.f.variable(stop.like(0)), stop.f.variable(stop)
        with stop.f.while_loop(lambda: count.get() < stop):
            count.set(count.get() + 1)
            mixed.set(mixed.get() * 3 ^ count.get())  # With this, the loop has no closed form.
        return [count.get(), mixed.get()]

    if (count := _run(device, U32, [_LONG_LOOP], count_up)[0]) != _LONG_LOOP:
        driver = string(device.hardware.properties.driverInfo)
        raise Unavailable(
            f"{device.name} of {driver} gives wrong results: it ends loops after {count:,} "
            f"iterations; {GET_A_DRIVER}"
        )


def floats_of(device: VulkanDevice) -> Floats:
    modes, flushed, unfused = device.hardware.float_controls(), [], []
    for type in [F32] + [F64] * ("f64" in device.features):
        info = np.finfo(type.dtype.name)
        step, tiny = float(info.eps), float(info.smallest_subnormal)
        numbers = [1, 1 + step, 0.75 * step, tiny]
        fused, nearest, *kept = _run(device, type, numbers, _revealing_results, modes)
        if nearest != 1 + step:
            raise Unavailable(f"{device.name} does not round {type} to nearest; {GET_A_DRIVER}")
        if fused != -step * step:
            unfused.append(type)
        if kept != [2 * tiny, tiny, 2 * tiny, 1]:
            flushed.append(type)
    return Floats(
        modes, flushed if _keeps_subnormals() else [], unfused, _converts_halves(device, modes)
    )


def _converts_halves(device: VulkanDevice, modes: Collection[tuple[Mode, int]]) -> bool:
    """Tests f16 conversions, which a driver may flush or skip even if the modes forbid it."""
    has_types = {Capability.Float16, Capability.Int16}.isdisjoint(device.hardware.lacking)
    if not (
        has_types and {(Mode.RoundingModeRTE, 16), (Mode.SignedZeroInfNanPreserve, 16)} <= {*modes}
    ):
        return False
    numbers = [2.5 * 2.0**-24, 1 + 3 * 2.0**-11, 65520]

    def through_f16(*xs: Value) -> list[Value]:
        return [widened_half(rounded_half(x)) for x in xs]

    return _run(device, F32, numbers, through_f16, modes) == [2.0**-23, 1 + 2.0**-9, np.inf]


def _keeps_subnormals() -> bool:
    """Reads the user's choice. Emulating subnormals takes several times as long."""
    choice = os.environ.get("REFC_VULKAN_SUBNORMALS") or "keep"
    if choice not in ("keep", "device"):
        raise Unavailable(f"REFC_VULKAN_SUBNORMALS must be keep or device, not {choice!r}")
    return choice == "keep"


def _revealing_results(
    one: Value, above_one: Value, part_step: Value, tiny: Value
) -> Iterator[Value]:
    yield fma(above_one, 2 - above_one, -one)
    yield one + part_step
    yield from (tiny + tiny, tiny * one, fma(tiny, one, tiny), (tiny > 0).to(one.type))


def _run(
    device: VulkanDevice,
    type: Type,
    numbers: Sequence[float],
    compute: Callable[..., Sequence[Value] | Iterator[Value]],
    modes: Collection[tuple[Mode, int]] = (),
) -> list[float]:
    """Runs a shader on numbers from memory, which the driver's compiler cannot fold."""
    f = Function(shader.new_module(), "probe")
    start = shader.Arguments(f, 1, has_64_bits=False).address(shader.FIRST_ARGUMENT)

    def place(position: int) -> shader.Address:
        return shader.advanced(start, f.constant(position), type.dtype.itemsize)

    results = list(compute(*(shader.load(place(n), type)[0] for n in range(len(numbers)))))
    for position, result in enumerate(results):
        shader.store(place(position), [result])
    f.finish()
    shader.declare_entry(f, threads=1)
    declare_modes(f.module, modes)

    held: Array = np.array([*numbers, *[0] * len(results)], type.dtype)
    address = Address(device.holding(held), 0)
    device.record([Launch(device.pipeline(f.module), 1, (address,))])()
    found: list[float] = address.read([len(results)], type.dtype).tolist()
    return found
