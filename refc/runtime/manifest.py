"""Checks the parts of a manifest that all targets have. See `spec/artifact.md`.

Checksums find damage; this finds what a faulty tool has written. The parts that control native code
are left alone, since they must be trusted as that code is.
"""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

from refc.elements import DTYPES

_ANY_KEY = "*"


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**60


def _is_shape(value: Any) -> bool:
    if not isinstance(value, list) or len(value) > 64:  # NumPy allows 64 dimensions.
        return False
    sizes = [size for size in value if size is not None]
    return all(map(_is_count, sizes)) and math.prod(filter(None, sizes)) < 2**58


# A form is a type, a predicate, a list of one form, or forms by key. `?` marks an optional key.
_TENSOR = {"shape": _is_shape, "element": lambda x: isinstance(x, str) and x in DTYPES}
_SIDE = [_TENSOR | {"global?": str, "name?": str}]
_RANKS = {"ranks?": lambda x: type(x) is int and 1 <= x <= 1024}
_SIGNATURES = {_ANY_KEY: {"inputs": _SIDE, "outputs": _SIDE, **_RANKS}}
_GLOBAL = _TENSOR | {
    "is_mutable": bool,
    "device": lambda x: x is None or isinstance(x, str),
    "initial_shape": lambda x: _is_shape(x) and None not in x,
    "value": _is_count,
}
_TARGET = {"globals": {_ANY_KEY: _GLOBAL}, "devices?": [str], "signatures?": _SIGNATURES}
_MANIFEST = {
    "functions": _SIGNATURES,
    "targets": {_ANY_KEY: _TARGET, "reference?": {"ir": _is_count, "blobs": [_is_count]}},
    "blobs": [{"offset": _is_count, "size": _is_count, "crc32": _is_count}],
}


def first_fault(manifest: Any) -> str | None:
    """Returns the path of a part that is missing or wrong, such as `manifest.blobs.3.size`."""
    return next(chain(_malformed(manifest, _MANIFEST, "manifest"), _dangling(manifest)), None)


def _malformed(value: Any, form: Any, path: str) -> Iterator[str]:
    if isinstance(form, list) and isinstance(value, list):
        for position, item in enumerate(value):
            yield from _malformed(item, form[0], f"{path}.{position}")
    elif isinstance(form, dict) and isinstance(value, dict):
        for spelled, inner in form.items():
            for key in value if spelled == _ANY_KEY else [spelled.removesuffix("?")]:
                if key in value:
                    yield from _malformed(value[key], inner, f"{path}.{key}")
                elif key == spelled:
                    yield f"{path}.{key}"
    elif not (type(value) is form if isinstance(form, type) else callable(form) and form(value)):
        yield path


def _dangling(manifest: dict[str, Any]) -> Iterator[str]:
    """Yields the parts that have their form, but name what is not there."""
    blobs, targets = manifest["blobs"], manifest["targets"]
    if not targets:
        yield "manifest.targets"
    for name, target in targets.items():
        path = f"manifest.targets.{name}"
        if name == "reference" and max([target["ir"], *target["blobs"]]) >= len(blobs):
            yield f"{path}.ir"
        for key, variable in target["globals"].items():
            if not _has_value(variable, blobs):
                yield f"{path}.globals.{key}.value"
            if variable["device"] and variable["device"] not in target.get("devices", ()):
                yield f"{path}.globals.{key}.device"
        for signature in target.get("signatures", manifest["functions"]).values():
            for tensor in (*signature["inputs"], *signature["outputs"]):
                if "global" in tensor and tensor["global"] not in target["globals"]:
                    yield f"{path}.globals.{tensor['global']}"


def _has_value(variable: dict[str, Any], blobs: list[dict[str, Any]]) -> bool:
    """Returns whether a global's blob holds all its elements, a splat or a recipe."""
    if variable["value"] >= len(blobs):
        return False
    blob, size = blobs[variable["value"]], DTYPES[variable["element"]].itemsize
    sizes = (size, size * math.prod(variable["initial_shape"]))
    return bool(blob.get("is_recipe")) or blob["size"] in sizes
