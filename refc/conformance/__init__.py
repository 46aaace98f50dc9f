"""`refc check`: finds test cases in files, runs them on a target, and reports."""
