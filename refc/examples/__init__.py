"""This package holds a model that ships with refc. `python -m refc.examples` runs it."""
