"""Each module here holds the rules for one family of ops. `registry` says how to write one."""
