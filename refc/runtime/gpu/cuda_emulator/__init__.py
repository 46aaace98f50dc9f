"""This driver runs the `cuda` target's source on the CPU, through a C++ compiler.

It is for trying and testing that target. Python rewrites what C++ cannot parse (assembly.py,
declarations.py), prelude.h defines CUDA's other built-ins, and the `.cpp` files are a library
that runs the threads and models the instructions.
"""

from refc.runtime.gpu.cuda_emulator.device import devices

__all__ = ["devices"]
