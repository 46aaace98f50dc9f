"""Translates the flags of `iree-run-module` and `iree-benchmark-module` to refc's own."""

import re
from pathlib import Path

from refc.files import note_read
from refc.options.iree_flags import COMPILER_FLAGS
from refc.options.spellings import Given, Spelling, choice, value, without_effect

_IGNORED_PROCESS_FLAGS = """
    task_abort_on_failure task_topology_cpu_ids= task_topology_distribution= task_topology_favor=
    task_topology_max_group_count= task_topology_mode= task_topology_nodes=
    task_topology_performance_level= task_worker_local_memory= task_worker_spin_us=
    task_worker_stack_size= task_scheduling_defer_worker_startup task_scheduling_dedicated_threads
    cuda_allow_inline_execution cuda_async_allocations cuda_default_index_from_mpi cuda_tracing=
    cuda_use_streams vulkan_buffer_device_addresses vulkan_debug_utils vulkan_debug_verbosity=
    vulkan_dedicated_compute_queue vulkan_dispatch_abi= vulkan_robust_buffer_access
    vulkan_sparse_binding vulkan_sparse_residency vulkan_tracing vulkan_validation_layers
"""
_IGNORED_CALL_FLAGS = """
    device_allocator= device_lead_allocator= device_profiling_file= device_profiling_mode=
    device_profiling_output= dispatch_statistics instrument_file= module_mode= parameter_mode=
    print_device_statistics print_statistics trace_execution
"""
_LISTING_FLAGS = "list_devices", "list_drivers", "dump_devices"
_IGNORED_BENCH_FLAGS = """
    batch_concurrency= batch_size= benchmark_color= benchmark_context= benchmark_counters_tabular
    benchmark_display_aggregates_only benchmark_enable_random_interleaving benchmark_filter=
    benchmark_min_warmup_time= benchmark_report_aggregates_only
"""


def _threads(given: Given) -> list[str]:
    return [] if given.value == "0" else [f"--threads={given.value}"]


def _least_time(given: Given) -> list[str]:
    """Translates a time, `2` or `2s`, or a number of calls, `2x`."""
    if given.value.endswith("x"):
        return [f"--calls={given.value[:-1]}"]
    return [f"--seconds={given.value.removesuffix('s')}"]


def _flags_in_file(given: Given) -> list[str]:
    """Reads a file with one flag on each line. A value may be quoted."""
    note_read(given.value, "file of flags")
    try:
        lines = Path(given.value).read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise ValueError(f"cannot read {given.value}: {error.strerror}") from None
    flags = [line.strip() for line in lines if line.strip()[:1] not in ("", "#", "/")]
    return [re.sub(r'^([^=]*=)"(.*)"$', r"\1\2", flag) for flag in flags]


def _listing(given: Given) -> list[str]:
    raise ValueError(f"in place of --{given.name}, use `refc devices`")


def _with_irees_format(flags: dict[str, Spelling]) -> dict[str, Spelling]:
    """Makes each flag imply IREE's format for values, which whoever uses that spelling expects."""
    implied = "--format=iree", "--loose-types"
    return {name: spelling._replace(implies=implied) for name, spelling in flags.items()}


PROCESS_FLAGS = {
    **without_effect(_IGNORED_PROCESS_FLAGS),
    "flagfile": Spelling("flagfile", _flags_in_file, expands=True),
    "task_topology_group_count": Spelling("--threads", _threads),
}
_CALL_FLAGS = {
    **PROCESS_FLAGS,
    **without_effect(_IGNORED_CALL_FLAGS),
    **dict.fromkeys(("module", "module_file"), Spelling("program", lambda given: [given.value])),
    "entry_function": value("--function"),
    "function_input": value("--input", adds_up=True),
    **dict.fromkeys(_LISTING_FLAGS, Spelling("list", _listing, False)),
    "driver": value("--device"),
}
_RUN_FLAGS = {
    **_CALL_FLAGS,
    "function_output": value("--output", adds_up=True),
    "expected_output": value("--expect", adds_up=True),
    **{f"expected_{x}_threshold": value(f"--atol-{x}") for x in ("f16", "bf16", "f32", "f64")},
    "expected_rtol": value("--rtol"),
    "equality_mode": choice("--exact", {"approximate": [], "exact": ["--exact"]}),
    "output_max_element_count": value("--most-elements"),
    "print_max_element_count": value("--most-elements"),
}
_BENCH_FLAGS = {
    **_CALL_FLAGS,
    **without_effect(_IGNORED_BENCH_FLAGS),
    "benchmark_repetitions": value("--repetitions"),
    "benchmark_min_time": Spelling("least time", _least_time),
    "benchmark_format": choice(
        "--format",
        {"console": ["--format=iree"], "json": ["--format=json"], "csv": ["--format=csv"]},
    ),
    "benchmark_out": value("--report"),
    "benchmark_out_format": choice("report format", {"json": []}),
    "benchmark_time_unit": value("--time-unit"),
    "time_unit": value("--time-unit"),
}
RUN_FLAGS = COMPILER_FLAGS | _with_irees_format(_RUN_FLAGS)
BENCH_FLAGS = COMPILER_FLAGS | _with_irees_format(_BENCH_FLAGS)
