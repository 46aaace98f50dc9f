"""Parses the `extra_args` of the Python interface, which may be spelled as IREE's flags."""

from argparse import Namespace
from collections.abc import Sequence

from refc.options.compiling import extra_args_parser
from refc.options.iree_flags import COMPILE_FLAGS


def flags_from(extra_args: Sequence[str]) -> Namespace:
    words = extra_args.split() if isinstance(extra_args, str) else extra_args
    return extra_args_parser().parse(words, COMPILE_FLAGS)
