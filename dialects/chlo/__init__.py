"""This package defines CHLO, the ops that frameworks emit beside StableHLO."""

from refc.dialects.chlo.broadcasting import *
from refc.dialects.chlo.ragged_dot import *
from refc.dialects.chlo.scan import *
from refc.dialects.chlo.top_k import *
