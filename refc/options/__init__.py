"""Defines the names of targets and devices, and the compiler's flags. It imports nothing heavy."""

# mypy: implicit-reexport
# ruff: noqa: F401
from refc.options.compiling import (
    add_compiler_flags,
    add_printing_flags,
    add_product_flags,
    check_input_type,
    extra_args_parser,
)
from refc.options.extra_args import flags_from
from refc.options.targets import (
    DEVICES,
    OTHER_DEVICES,
    TARGETS,
    Devices,
    add_place_flags,
    device_named,
    target_for,
    target_named,
    targets_for,
    targets_run_by,
)
