"""Stands in for `iree.runtime.flags`, the settings of the whole process."""

from refc.iree.run_flags import PROCESS_FLAGS
from refc.iree.runtime.errors import InvalidArgument
from refc.options.parsing import Parser
from refc.options.targets import add_thread_flag, apply_thread_flag

FUNCTION_INPUT_VALIDATION = True  # Scripts turn this off for speed, but refc always checks.


def parse_flags(*flags: str) -> None:
    """Applies IREE's flags. A thread count holds for the modules that are loaded afterwards."""
    parser = Parser(InvalidArgument, add_help=False)
    add_thread_flag(parser)
    apply_thread_flag(parser.parse(flags, PROCESS_FLAGS))
