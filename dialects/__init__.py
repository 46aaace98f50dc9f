"""The dialects say what ops are: their syntax, their constraints and their meaning in NumPy.

The four modules named here hold the ops of a kernel, which is all that a target's plug-in sees.
"""

import sys

from refc.dialects import kernel
from refc.dialects.kernel import workgroup
from refc.dialects.upstream import arith, func

__all__ = ["arith", "func", "kernel", "workgroup"]

# As with `os.path`, each can also be imported by its public name, whichever folder holds it.
sys.modules.update({f"{__name__}.{name}": globals()[name] for name in __all__})
