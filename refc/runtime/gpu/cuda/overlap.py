"""This module lets a kernel start while the one before it ends: programmatic dependent launch.

Such a kernel must wait for that one before it touches memory. The driver adds the wait to each
kernel's source as it loads it, so the kernels of any artifact have it.
"""

from refc.abi.gpu import KERNEL_NAME

FIRST_CAPABILITY = 90

# The compilers take a `const __restrict__` tensor never to change, so they might load from it ahead
# of the wait. They move no load ahead of a branch on the clock, which is read after the wait.
PROLOGUE = b"""
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (clock64() < 0) return;"""


def with_wait(source: bytes) -> bytes:
    head, name, rest = source.partition(f"{KERNEL_NAME}(".encode())
    return head + name + rest.replace(b"{", b"{" + PROLOGUE, 1)
