"""This package holds the lowering of each op, by dialect. `@lowers` registers each one."""
