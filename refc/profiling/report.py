"""Holds a profile as plain data, and prints it as a table or a trace."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from refc.runtime.gpu.cuda_emulator.counters import Counters

VERSION = 1

# A dispatch is identified by its name, its source location and its logical device.
DispatchKey = tuple[str, str | None, str | None]

_COUNTER_HEADS = "Banks", "Loads", "Stores", "Idle", "SMs"


@dataclass(frozen=True)
class Device:
    name: str | None  # This is the logical device's name, if the program has several.
    hardware: str
    gflops: float
    memory_gbps: float
    cache_gbps: float
    # These rates are keyed by operand type, and cover the types that the call uses.
    tensor_core_gflops: dict[str, float]


@dataclass(frozen=True)
class _Identified:
    """Holds the fields of a `DispatchKey`."""

    name: str
    location: str | None
    device: str | None


@dataclass(frozen=True)
class Dispatch(_Identified):
    """Sums up all the runs, in one call, of one kernel at one source location."""

    runs: int
    seconds: float
    share_of_time: float
    operations: int
    bytes: int
    gflops: float
    gbps: float
    # The dispatch comes nearest to this limit: "arithmetic", "tensor cores", "memory" or "cache".
    limit: str | None
    share_of_limit: float
    counters: Counters | None = None  # Only the CUDA emulator has counters.


@dataclass(frozen=True)
class Counted(_Identified):
    """Holds the counters of the runs that a `Dispatch` would sum up, without their times."""

    counters: Counters


@dataclass(frozen=True)
class Event(_Identified):
    start: float  # This is in seconds since the call began.
    seconds: float


@dataclass(frozen=True, repr=False)
class Profile:
    """Holds the time of each dispatch of a function. Printing it gives a table."""

    function: str
    calls: int
    seconds: float  # This is the median call's time, including the gaps between its dispatches.
    devices: list[Device]
    dispatches: list[Dispatch]
    events: list[Event]  # These are the runs of the median call.

    def as_dict(self) -> dict[str, Any]:
        """Returns the profile as values that JSON can hold."""
        dispatches = list(map(_as_json, self.dispatches))
        return {"version": VERSION, **asdict(self), "dispatches": dispatches}

    def trace(self) -> dict[str, Any]:
        """Returns the profile in the Trace Event Format. Saved as JSON, it opens in Perfetto."""
        tracks = {device.name: number for number, device in enumerate(self.devices, 2)}
        titles = {tracks[x.name]: _title(x) for x in self.devices} | {1: "host"}
        figures = {(x.name, x.location, x.device): _as_json(x) for x in self.dispatches}

        def span(name: str, track: int, start: float, seconds: float) -> dict[str, Any]:
            times = {"ts": round(start * 1e6, 3), "dur": round(seconds * 1e6, 3)}
            return {"name": name, "ph": "X", "pid": 1, "tid": track, **times}

        names = [
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": title}}
            for track, title in titles.items()
        ]
        spans = [
            span(x.name, tracks[x.device], x.start, x.seconds)
            | {"args": figures[x.name, x.location, x.device]}
            for x in self.events
        ]
        return {"traceEvents": [*names, span(f"@{self.function}", 1, 0, self.seconds), *spans]}

    def __repr__(self) -> str:
        busy = sum(dispatch.seconds for dispatch in self.dispatches)
        lines = [
            f"@{self.function}: {1e3 * busy:.4g} ms in {len(self.events)} dispatches, "
            f"the median of {self.calls} calls",
            *(
                f"{_title(x)}: at most {_rate(x.gflops)} GFLOP/s{_on_tensor_cores(x)}, "
                f"{_rate(x.memory_gbps)} GB/s from memory and {_rate(x.cache_gbps)} GB/s from cache"
                for x in self.devices
            ),
            "",
        ]
        shown = len(_COUNTER_HEADS) if any(x.counters for x in self.dispatches) else 0
        head = "Time, ms", "Share", "Runs", "GFLOP/s", "GB/s", "Of limit", "Limit"
        rows = [(*head, *_COUNTER_HEADS[:shown], "Dispatch", "Location")]
        for x in self.dispatches:
            rows.append((*_time_cells(x), *_counter_cells(x.counters)[:shown], *_name_cells(x)))
        return "\n".join([*lines, *_table(rows, ">>>>>><" + ">" * shown + "<<")])


@dataclass(frozen=True, repr=False)
class Counts:
    """Holds the counters of each dispatch of a function. Printing it gives a table."""

    function: str
    dispatches: list[Counted]  # They are in the order in which they first ran.

    def as_dict(self) -> dict[str, Any]:
        """Returns the counts as values that JSON can hold."""
        dispatches = list(map(_as_json, self.dispatches))
        return {"version": VERSION, "function": self.function, "dispatches": dispatches}

    def __repr__(self) -> str:
        rows: list[Sequence[str]]
        rows = [("Launches", "Blocks", "Threads", *_COUNTER_HEADS, "Dispatch", "Location")]
        for x in self.dispatches:
            sizes = x.counters.launches, x.counters.blocks, x.counters.threads
            rows.append((*map(str, sizes), *_counter_cells(x.counters), *_name_cells(x)))
        return "\n".join(_table(rows, ">>>>>>>><<"))


def _as_json(x: Dispatch | Counted) -> dict[str, Any]:
    return asdict(x) | {"counters": x.counters and x.counters.as_dict()}


def _table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip() for row in rows]


def _title(device: Device) -> str:
    return f"{device.name} on {device.hardware}" if device.name else device.hardware


def _rate(value: float) -> str:
    """Formats a rate without an exponent, however fast the device is."""
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _on_tensor_cores(device: Device) -> str:
    rates = ", ".join(f"{_rate(x)} in {name}" for name, x in device.tensor_core_gflops.items())
    return f" (on tensor cores {rates})" if rates else ""


def _time_cells(x: Dispatch) -> tuple[str, ...]:
    rates = f"{x.gflops:.1f}", f"{x.gbps:.1f}", f"{x.share_of_limit:.0%}", x.limit or ""
    times = f"{1e3 * x.seconds:.4f}", f"{x.share_of_time:.1%}", str(x.runs)
    return *times, *(rates if x.limit else ["-"] * len(rates))


def _counter_cells(counters: Counters | None) -> list[str]:
    x = counters or Counters()
    shares = x.load_efficiency, x.store_efficiency, x.share_idle, x.share_of_h100
    ways = "-" if x.conflict_ways is None else f"{x.conflict_ways:.2f}x"
    return [ways, *("-" if share is None else f"{share:.0%}" for share in shares)]


def _name_cells(x: Dispatch | Counted) -> list[str]:
    name = f"{x.name} on {x.device}" if x.device else x.name
    return [text if text.isprintable() else ascii(text) for text in (name, x.location or "-")]
