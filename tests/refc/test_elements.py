import subprocess
import sys

import ml_dtypes
import numpy as np

from refc.elements import DTYPES, NAMES, info_of

SCRIPT = """
import sys, numpy, refc

def exponential(type):
    text = f'''func.func @main(%x: tensor<f32>) -> tensor<{type}> {{
      %y = stablehlo.exponential %x : tensor<f32>
      %z = stablehlo.convert %y : (tensor<f32>) -> tensor<{type}>
      return %z : tensor<{type}> }}'''
    return refc.load(refc.compile_str(text)).main(numpy.float32(0))

for type in ("f16", "bf16"):
    print(exponential(type).dtype, "ml_dtypes" in sys.modules)
"""


def test_names_and_dtypes_are_inverse():
    assert [NAMES[dtype] for dtype in DTYPES.values()] == list(DTYPES)
    assert DTYPES["f8E4M3B11FNUZ"] == ml_dtypes.float8_e4m3b11fnuz
    assert info_of(DTYPES["f8E5M2"]).max == 57344
    for other in (">f4", "V2", "U3", object, "datetime64[s]"):
        assert np.dtype(other) not in NAMES


def test_ml_dtypes_is_imported_only_for_its_own_types():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert output.split() == ["float16", "False", "bfloat16", "True"]
