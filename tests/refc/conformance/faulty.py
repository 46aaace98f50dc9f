"""Engines with a fault for the suite to find. Otherwise they are the reference."""

import os

import refc
from refc.conformance.engines import find

MARKUP = '<img src=x onerror="document.title=1"></dd></table><script>throw 1</script>'
reference = find("reference")


def adds_booleans_as_bits(text, arguments):
    lines = text.splitlines()
    changed = [line.replace(".add", ".xor") if "xi1>" in line else line for line in lines]
    return reference("\n".join(changed), arguments)


def lacks_some_dtypes(text, arguments):
    if "xf16>" in text:
        os._exit(3)
    if "xui8>" in text:
        raise refc.CompileError(MARKUP)
    return reference(text, arguments)


def drops_an_element(text, arguments):
    return [result[1:] for result in reference(text, arguments)]


def drops_a_result(text, arguments):
    return reference(text, arguments)[1:]
