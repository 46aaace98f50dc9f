"""This package holds the parts of `fuse-loops`, which makes dispatches of the kind `sequence`."""
