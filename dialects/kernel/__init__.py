"""The kernel level says how one dispatch runs. `spec/kernel.md` describes it.

`ops.py` has the ops of every target, and `workgroup.py` and `tensor_cores.py` those of GPUs.
Arithmetic is `arith` and `math`. No op here is interpreted: the code that is emitted from it runs.
"""

from refc.dialects.kernel.ops import *
