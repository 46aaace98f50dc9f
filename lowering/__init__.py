"""IR to IR. `pipeline.py` lists every pass in order."""
