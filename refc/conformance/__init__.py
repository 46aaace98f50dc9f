"""This package tests compilers, both refc and others, which it calls engines.

`refc check` finds test cases in files (`cases`) or generates them (`suite`), runs each in a worker
process (`workers`, `judge`) and reports the outcomes (`report`, `matrix`). `refc fuzz` writes
random programs (`fuzzing`), and `refc diff` and `refc reduce` find and shrink the cause of a wrong
result (`faults`). Each fault is written up for the engine's makers (`findings`).
"""
