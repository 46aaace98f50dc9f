"""This package is the `cpu` target, which turns kernel IR into object files.

`emitter` prints a kernel as Python, in a small language of intrinsics (`language`, `memory`).
`toolchain` has Numba type and lower that (`numba_ir`, `numba_target`), and `objects` has LLVM
compile it. `building` overlaps the two and caches the object files, and `replay` is the native loop
that runs them.
"""
