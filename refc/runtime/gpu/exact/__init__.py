"""Makes a kernel's arithmetic exact on a device whose own is not, as the kernel is loaded.

`legalize.py` is the entry, and the other modules are the routines that it substitutes. They are
written once, as SPIR-V. The OpenCL driver prints them as C.
"""
