"""A view of a tensor's bytes as another element type."""

from typing import Any

import numpy as np

from refc.dialects import flow
from refc.dialects.core.interpreter import Interpreter
from refc.dialects.core.types import compatible, element_of, type_of


class Bitcast(flow.Reshape):
    """The same bytes, under another element type and shape. It moves no data."""

    name = "flow.tensor.bitcast"

    def check(self) -> None:
        self.check_sizes()
        types = type_of(self.source), self.type
        self.require(
            min(element_of(self.source).bits, self.element_type.bits) >= 8, "bytes are full"
        )
        sizes = ([type.count and type.count * type.element.bytes] for type in types)
        self.require(compatible(*sizes), "the number of bytes is kept")

    def evaluate(self, env: Interpreter) -> Any:
        flat = np.ascontiguousarray(env[self.source]).reshape(-1)
        return flat.view(self.element_type.dtype).reshape(self.shape(env))
