"""This is the PyTorch front end. It traces to a graph of ATen ops, and lowers that to StableHLO.

There are three ways in: `modules` is `refc.jit`, `backend` serves `torch.compile`, and `export` is
`refc.export`. `traces` records one call of a module. `partition` leaves the ops that have no rule
to PyTorch, `aten` lowers the rest, and `graphs` compiles and runs them.
"""
