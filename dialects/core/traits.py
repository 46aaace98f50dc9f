"""The sets of xDSL traits that ops declare, as in `traits = WRITES_MEMORY`.

Traits are the one place that says whether an op may be dropped, merged or moved. Our passes read
them, and so do xDSL's verifier and its `cse` and `dce` passes. An op that declares none is `PURE`.
"""

from xdsl import traits
from xdsl.irdl import traits_def

PURE = traits_def(traits.Pure())
CONSTANT_LIKE = traits_def(traits.Pure(), traits.ConstantLike())
# An op with regions gets this in place of `PURE`. It is pure unless an op inside it has an effect.
RECURSIVELY_PURE = traits_def(traits.RecursiveMemoryEffect(), traits.AlwaysSpeculatable())

READS_MEMORY = traits_def(traits.MemoryReadEffect())
WRITES_MEMORY = traits_def(traits.MemoryReadEffect(), traits.MemoryWriteEffect())
ALLOCATES = traits_def(traits.MemoryAllocEffect())
FREES = traits_def(traits.MemoryWriteEffect(), traits.MemoryFreeEffect())
# As in MLIR, an op without an effect trait may do anything, so no pass drops it or merges it.
# Calls, checks, random numbers and ops that several threads must reach together are of this kind.
UNKNOWN_EFFECTS = traits_def()

# Loops and branches have the effects of their regions. They are not pure, as a loop may never end.
RECURSIVE_EFFECTS = traits_def(traits.RecursiveMemoryEffect())
RECURSIVE_EFFECTS_NO_TERMINATOR = traits_def(traits.RecursiveMemoryEffect(), traits.NoTerminator())
TERMINATOR = traits_def(traits.IsTerminator(), traits.NoMemoryEffect())

# Functions, globals and meshes stand directly in the module, which is xDSL's symbol table.
ISOLATED_SYMBOL = traits_def(traits.SymbolOpInterface(), traits.IsolatedFromAbove())
ISOLATED_UNNAMED = traits_def(traits.OptionalSymbolOpInterface(), traits.IsolatedFromAbove())
