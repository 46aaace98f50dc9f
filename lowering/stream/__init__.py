"""The stream phase decides where work runs, when, and in which bytes. Each file is one pass."""
