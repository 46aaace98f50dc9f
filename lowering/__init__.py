"""This package reads programs and rewrites IR. `pipeline.py` lists every pass in order."""
