"""This module defines IREE's `compilation_info`, and refc's hints. See `docs/tuning.md`."""

import re
from typing import NamedTuple

from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Data, Operation
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from refc.dialects.core.kinds import INT

# This attribute holds the hint of an op, and later of the nests that the op becomes.
HINT = "refc.hint"
# This attribute marks a sum of products that must not trade accuracy for speed.
HIGHEST_PRECISION = "refc.highest_precision"

_LONGEST_TEXT = 1 << 16
_STRING_COMMENT_OR_ALIAS = re.compile(r'"(?:[^"\\]|\\.)*+"|(//.*)|(#[\w$.-]++)')


class CompilationInfo(Data[str]):
    """This is kept as text, with aliases expanded, since IREE often changes its grammar."""

    name = "iree_codegen.compilation_info"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        position, room = parser.pos, _LONGEST_TEXT

        def expanded(match: re.Match[str]) -> str:
            nonlocal room
            text = "" if match[1] else str(parser.attribute_aliases.get(match[2], match[0]))
            if (room := room - len(text)) < 0:
                parser.raise_error(f"#{cls.name} is too long once aliases are expanded", position)
            return text

        if parser._current_token.text != "<":
            parser.raise_error(f"expected '<' after #{cls.name}")
        return _STRING_COMMENT_OR_ALIAS.sub(expanded, parser._parse_dialect_symbol_body())

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class Hint(NamedTuple):
    """A hint gives tile sizes in the same terms for every target. 0 leaves one to the schedule.

    Of a contraction, the rows are the results along which only the left factor varies, and the
    columns those of the right. Of any other op, the columns are the last dimension.
    """

    # This is 1 if the hint is for the nest that reduces, among all that its op becomes.
    reduces: int = 0
    blocks: int = 0  # The results are cut into this many blocks.
    block_rows: int = 0
    block_columns: int = 0
    block_depth: int = 0
    tile_rows: int = 0  # A tile is what one thread holds, or what fits in registers.
    tile_columns: int = 0
    tile_depth: int = 0
    threads: int = 0  # A workgroup has this many threads.


def hint_of(op: Operation) -> Hint | None:
    if not isinstance(numbers := op.attributes.get(HINT), DictionaryAttr):
        return None
    known = {name: numbers.data[name] for name in Hint._fields if name in numbers.data}
    return Hint(**{name: INT.decode(number) or 0 for name, number in known.items()})


def give_hint(op: Operation, hint: Hint) -> None:
    numbers = {name: INT.encode(number) for name, number in hint._asdict().items() if number}
    op.attributes[HINT] = DictionaryAttr(numbers)
