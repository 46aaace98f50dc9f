"""TensorFlow, imported only by the tests that use it, since that takes seconds."""

from functools import cache
from importlib.util import find_spec

from tests.gpus import missing


@cache
def tensorflow():
    if find_spec("tensorflow") is None:
        missing("tensorflow is not installed")
    import tensorflow

    return tensorflow
