"""`refc explore` writes one HTML page that shows a program after each phase of its compile.

`recording` watches the compile. It collects the text of each phase (`panes`), the graph of
dispatches (`graph`) and the memory plan (`arena`), which `origins` links to the source.
"""
