import os

import pytest

from refc.codegen.cpu.objects import compile_text
from refc.codegen.cpu.processor import resolve_processor


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads Linux's count of pages")
def test_compiling_a_kernel_leaves_no_memory_behind():
    def kilobytes_after(count):
        for _ in range(count):
            compile_text(processor, "define void @f() { ret void }")
        with open("/proc/self/statm") as counts:
            return int(counts.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1024

    processor = resolve_processor(None, None, None)
    before = kilobytes_after(50)
    assert kilobytes_after(400) - before < 400 * 15  # a pass manager that stays has over 30
