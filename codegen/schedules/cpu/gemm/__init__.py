"""This package holds the parts of a BLIS-style GEMM, from which schedules build matrix products.

| Module          | Its job                                              | In BLIS              |
| --------------- | ---------------------------------------------------- | -------------------- |
| `views`         | sees a contraction as C += A B                       | the M, N and K of it |
| `words`         | sees narrow factors as words for a dot instruction   |                      |
| `operand_costs` | estimates the work on each element of A, B and C     |                      |
| `tiling`        | chooses the register tile and the cache blocks       | MR, NR; MC, NC, KC   |
| `packing`       | copies a block of B into panels, one tile wide each  | packm, micro-panels  |
| `strips`        | finds a strip of A in place, or else packs it        | packm                |
| `macrokernel`   | multiplies a strip of A by all the panels of a block | the loop over JR     |
| `microkernel`   | computes one register tile of C                      | the gemm microkernel |
| `dots`          | computes one from a B that lies along the depth      |                      |
| `epilogues`     | makes the results from the sums                      |                      |

A strip is MR rows of A. Unlike in BLIS, a strip stays in the L1 cache and the block of B in L2.
"""
