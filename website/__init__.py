"""Builds the site, and its reference pages from the code and the entries under `spec/`."""
