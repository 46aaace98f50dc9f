"""This package lowers a functional graph of ATen ops to StableHLO.

PyTorch rewrites most ops by its own `decompositions` as it traces. Each op that is left has a rule
in `rules/`, and `lower` applies them in the graph's order.
"""

from refc.dialects.core.discovery import import_all
from refc.frontends.torch.aten.registry import RULES
from refc.frontends.torch.aten.walk import Lowered, lower, why_not

__all__ = ["RULES", "Lowered", "lower", "why_not"]

import_all("refc.frontends.torch.aten.rules")  # Importing the rules registers them.
