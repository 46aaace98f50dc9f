"""This package defines what the compiler and the runtime agree on, and imports neither.

The compiler describes each function by a plan (`plan.py`), which holds its commands
(`commands.py`) and the requests that those make of the host (`requests.py`). `encoder.py` adds to
a plan. `spec/artifact.md` specifies all of it for a reader who has no Python.
"""
