"""Prints times in the formats of `iree-benchmark-module`, which are Google Benchmark's."""

import json
import os
import statistics
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # A second has this many of each unit.
Row = dict[str, Any]

_MEASURES = ("real_time", "cpu_time", "items_per_second")
_AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.mean,
    "median": statistics.median,
    "stddev": statistics.stdev,
    "cv": lambda values: statistics.stdev(values) / (statistics.mean(values) or 1),
}
_CSV_COLUMNS = (
    *("name", "iterations", "real_time", "cpu_time", "time_unit", "bytes_per_second"),
    *("items_per_second", "label", "error_occurred", "error_message"),
)


class Repetition(NamedTuple):
    seconds: list[float]  # This is the time of each call.
    cpu_seconds: float  # This is the total of all calls, in all threads.


def rows_of(function: str, repetitions: Sequence[Repetition], unit: str) -> list[Row]:
    """Returns a row for each repetition and then, if there are several, one for each statistic."""
    name = f"BM_{function}/process_time/real_time"
    common = {
        **{"name": name, "family_index": 0, "per_family_instance_index": 0, "run_name": name},
        **{"repetitions": len(repetitions), "threads": 1, "time_unit": unit},
    }
    runs: list[Row] = [
        {
            **common,
            "run_type": "iteration",
            "repetition_index": index,
            "iterations": len(seconds),
            "real_time": UNITS[unit] * sum(seconds) / len(seconds),
            "cpu_time": UNITS[unit] * cpu_seconds / len(seconds),
            "items_per_second": len(seconds) / sum(seconds),
        }
        for index, (seconds, cpu_seconds) in enumerate(repetitions)
    ]
    return runs + [
        {
            **common,
            "name": f"{name}_{statistic}",
            "run_type": "aggregate",
            "aggregate_name": statistic,
            "aggregate_unit": "percentage" if statistic == "cv" else "time",
            "iterations": len(runs),
            **{key: compute([run[key] for run in runs]) for key in _MEASURES},
        }
        for statistic, compute in (_AGGREGATES.items() if len(runs) > 1 else ())
    ]


def as_json(rows: Sequence[Row]) -> str:
    date = datetime.now().astimezone().isoformat(timespec="seconds")
    context = {"date": date, "executable": "refc bench", "num_cpus": os.cpu_count()}
    return json.dumps({"context": context, "benchmarks": rows}, indent=2)


def as_csv(rows: Sequence[Row]) -> str:
    lines = [",".join(_CSV_COLUMNS)]
    for row in rows:
        cells = row | {key: f"{row[key]:g}" for key in _MEASURES}
        cells["name"] = '"' + row["name"].replace('"', '""') + '"'
        if _is_share(row):
            cells["time_unit"] = ""
        lines.append(",".join(str(cells.get(column, "")) for column in _CSV_COLUMNS))
    return "\n".join(lines)


def as_table(rows: Sequence[Row]) -> str:
    width = max(len(row["name"]) for row in rows)
    head = f"{'Benchmark':{width}} {'Time':>13} {'CPU':>15} {'Iterations':>12} UserCounters..."
    lines = ["-" * len(head), head, "-" * len(head)]
    for row in rows:
        scale, unit = (100, "%") if _is_share(row) else (1, row["time_unit"])
        times = " ".join(f"{scale * row[key]:10.3f} {unit:4}" for key in ("real_time", "cpu_time"))
        rate = f"{scale * row['items_per_second']:g}{'%' if _is_share(row) else '/s'}"
        name, iterations = row["name"], row["iterations"]
        lines.append(f"{name:{width}} {times} {iterations:10} items_per_second={rate}")
    return "\n".join(lines)


def _is_share(row: Row) -> bool:
    return row.get("aggregate_unit") == "percentage"


FORMATS = {"iree": as_table, "json": as_json, "csv": as_csv}
