"""This module gives a function's values names that mean nothing else in C++, OpenCL C or CUDA."""

import re
from collections import Counter

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor break case catch class compl complex concept
    const constant consteval constexpr constinit continue decltype default delete do else enum
    explicit export extern false for friend generic global goto if imaginary inline kernel linux
    local mutable namespace new noexcept not not_eq nullptr operator or or_eq pipe private protected
    public read_only read_write register requires restrict return signed sizeof static struct switch
    template this thread_local throw true try typedef typeid typename typeof uniform union unix
    unsigned using vec_step virtual void volatile while write_only xor xor_eq
    barrier clz popcount first_task get_group_id get_local_id vload_half vstore_half_rte
"""
_TYPE = r"(u?i|b?f)[0-9]+(x[0-9]+)?"
_RESERVED = re.compile(
    "|".join(
        [
            *_KEYWORDS.split(),
            r"(u?(char|short|int|long)|bool|half|float|double|quad)[0-9]*",
            r"(ceil|copysign|fabs|floor|fma|rint|sqrt)f?",
            # These are types and functions.
            rf"(\w+_)?{_TYPE}|\w+_(t|index|cast)|(as|cl)_[a-z_]+|v[0-9]+",
        ]
    )
)


class Names:
    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._taken: set[str] = set()

    def fresh(self, hint: str | None) -> str:
        stem = hint if hint and re.fullmatch(r"[a-z][a-z0-9_]*", hint) else ""
        while True:
            count = self._uses[stem]
            self._uses[stem] += 1
            if not stem:
                return f"v{count}"
            name = f"{stem}_{count}" if count else stem
            if name not in self._taken and not _RESERVED.fullmatch(name):
                self._taken.add(name)
                return name
