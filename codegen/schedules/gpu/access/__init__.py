"""This package arranges the accesses to global memory, for every schedule.

Memory is fast if each thread moves 16 bytes at once (`vectorization.py`), if neighbouring threads
touch neighbouring addresses (`coalescing.py`), and if each thread has several loads in flight
(`distribution.py`).
"""
