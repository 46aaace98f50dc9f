"""Flattens arguments and nests results, as a function's `iree.abi` attribute describes them.

A form is `["named", KEY, form]`, `["slist" | "stuple", form...]`, `["sdict", [KEY, form]...]`,
None for a value that is always None, or anything else for one tensor.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refc.iree.runtime.errors import CannotLoad, InvalidArgument


class Structure:
    def __init__(self, function: str, abi: str, result_count: int) -> None:
        self._function = function
        try:
            forms = json.loads(abi)
            self._arguments, self._results = list(forms["a"]), list(forms["r"])
            self._keys = [form[1] if _kind(form) == "named" else None for form in self._arguments]
            self.nested(range(result_count))
        except (ValueError, TypeError, LookupError, RecursionError):
            raise CannotLoad(f"the iree.abi attribute of @{function} is malformed") from None

    def flat(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        later_keys = self._keys[len(arguments) :]
        if len(arguments) > len(self._keys) or set(keywords) != set(later_keys):
            wanted = ", ".join(key or "_" for key in self._keys)
            given = ", ".join([*("_" for _ in arguments), *keywords])
            raise InvalidArgument(f"@{self._function} takes ({wanted}), but was given ({given})")
        values = [*arguments, *(keywords[str(key)] for key in later_keys)]
        return list(self._leaves(["slist", *self._arguments], values))

    def _leaves(self, form: Any, value: Any) -> Iterator[Any]:
        match _kind(form):
            case "named":
                yield from self._leaves(form[2], value)
            case "slist" | "stuple":
                if not isinstance(value, Sequence) or len(value) != len(form) - 1:
                    raise InvalidArgument(f"@{self._function} needs a sequence of {len(form) - 1}")
                for inner, item in zip(form[1:], value, strict=True):
                    yield from self._leaves(inner, item)
            case "sdict":
                keys = [key for key, _ in form[1:]]
                if not isinstance(value, Mapping) or set(value) != set(keys):
                    raise InvalidArgument(f"@{self._function} needs a dict with the keys {keys}")
                for key, inner in form[1:]:
                    yield from self._leaves(inner, value[key])
            case _ if form is not None:
                yield value

    def nested(self, results: Sequence[Any]) -> tuple[Any, ...]:
        rest = list(reversed(results))
        nested = tuple(_built(form, rest) for form in self._results)
        if rest:
            raise ValueError("the function has more results than its forms")
        return nested


def _kind(form: Any) -> Any:
    return form[0] if isinstance(form, list) else None


def _built(form: Any, rest: list[Any]) -> Any:
    """Builds the value of a form, and takes its leaves from the end of `rest`."""
    match _kind(form):
        case "slist":
            return [_built(inner, rest) for inner in form[1:]]
        case "stuple":
            return tuple(_built(inner, rest) for inner in form[1:])
        case "sdict":
            return {key: _built(inner, rest) for key, inner in form[1:]}
    return None if form is None else rest.pop()
