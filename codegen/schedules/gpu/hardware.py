"""This module has the figures of a large GPU that heuristics assume.

The figures are an H100's. They steer only speed: what a kernel may rely on is in the `Gpu` record.
"""

MULTIPROCESSORS = 132
REGISTERS = 1 << 16  # A multiprocessor has so many, of 32 bits each.
BUSY_THREADS = 1 << 15  # About so many threads keep every multiprocessor busy.
RESIDENT_THREADS = 1 << 18  # The device holds so many threads at once.

VECTOR_BYTES = 16  # One load or store of a thread moves at most so many bytes.
SECTOR_BYTES = 32  # Global memory moves at least so many bytes at once.
CACHE_LINE_BYTES = 128  # It is fastest when a warp's access covers a whole line.

USUAL_SHARED_BYTES = 48 << 10  # If a workgroup takes more, too few of them run at once.
PORTABLE_SHARED_BYTES = 32 << 10  # Every `Gpu` record promises a workgroup so much.
RESERVED_SHARED_BYTES = 1 << 10  # The hardware takes so much more for each workgroup.
