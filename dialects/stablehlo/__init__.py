"""This package defines StableHLO. Each constraint carries its number in the specification."""

from refc.dialects.stablehlo.contraction import *
from refc.dialects.stablehlo.control import *
from refc.dialects.stablehlo.convolution import *
from refc.dialects.stablehlo.cutting import *
from refc.dialects.stablehlo.elementwise import *
from refc.dialects.stablehlo.indexing import *
from refc.dialects.stablehlo.movement import *
from refc.dialects.stablehlo.reduction import *
