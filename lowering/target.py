"""The record of what a target has, as far as the passes need to know it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Target:
    """The properties of a device that decide which passes suit it. The defaults describe a CPU.

    `Cpu` and `Gpu` in `codegen/machine.py` extend this record with what the schedules need, so
    the passes and the schedules of one compile ask the same object.
    """

    # Starting a kernel takes microseconds, so repeating some arithmetic to save a launch pays.
    has_costly_launches: bool = False
    # Threads run in workgroups, which can share one reduction and combine their partial results.
    has_workgroups: bool = False
    # A thread has a cache that holds whole rows of attention scores, of any length in practice.
    has_large_cache: bool = True
    # Kernels run in the host's own process, so they can call its libraries, such as LAPACK.
    runs_on_host: bool = True
    # It has schedules for refc's own ops of whole Fourier transforms and small matrices.
    has_own_ops: bool = True
    # It multiplies bf16 faster than f32, and the user lets it round a product's factors for that.
    rounds_activations: bool = False
