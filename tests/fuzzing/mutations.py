"""Small changes to text, to bytes and to a manifest. Each takes a `random.Random`."""

import re
from functools import cache

from refc.dialects.core.discovery import all_ops
from refc.elements import DTYPES

_ELEMENT = r"complex<f\d+>|[su]?i\d+\b|b?f\d\w*|index\b"
_TOKEN = re.compile(
    rf"""(?P<string> "[^"\n]*" (?!\() ) | (?P<element> {_ELEMENT} )
      | (?P<size> (?:\d+|\?) (?=x) ) | (?<=[\d?])x | (?P<number> -?\d[\w.]* )
      | (?P<value> %[\w#]+ ) | (?P<symbol> @\w+ ) | (?P<op> [a-z_]+\.[\w.]+ )
      | (?P<word> [#!^]?\w[\w.]* ) | (?P<mark> ->|\S )""",
    re.VERBOSE,
)
_TYPE = re.compile(r"tensor<(?:[^<>]|<[^<>]*>)*>")
_GROUP = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}|<[^<>]*>")
_ITEM = re.compile(r"(?<=[\[({,:])[^\[\](){},]+(?=[\])}>,])")
_ATTRIBUTE = re.compile(r"(?<== )(?:[^,{}<\[\n]|<[^<>]*>|\[[^\[\]]*\])+")
_LINE = re.compile(r".*\n")

_EDGES = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 7, 64, 2**31 - 1, 2**32, 10**12, 2**63 - 1, 2**64]
_ATTRIBUTES = ["unit", "[]", "{}", '""', "true", "1.5", "f32", "@main", "array<i64>", "[[1], 2]"]
_TYPES = ["i32", "index", "none", "tuple<>", "!stablehlo.token", "tensor<*xf32>", "vector<2xf32>"]
_TENSORS = ["tensor<f32>", "tensor<0xi1>", "tensor<?xi64>", "tensor<2x!quant.uniform<i8:f32, 0.5>>"]


@cache
def _unusual():
    """By kind of token."""
    return {
        "number": [*map(str, _EDGES), "0.0", "-1.5", "1.0e999", "0x7FC00000", "9" * 5000],
        "size": ["?", "0", "0", "1", "1", "2", "5", "1000000", str(2**31), str(10**12)],
        "element": [*DTYPES, "f32", "i32", "i1", "index", "i3", "!quant.uniform<i8:f32, 0.5>"],
        "op": sorted(all_ops()),
        "string": ['""', '"\\00"', '"\\FF"', '"*/\\0A\\22"', '"{0}{x}%s"', '"é"'],
        "symbol": ["@main", '@""', '@"a b"', "@a::@b"],
    }


def _spliced(text, span, new):
    return text[: span[0]] + new + text[span[1] :]


def _substitute(random, text, kind, old):
    """Another token of a kind: one that the program has, or an unusual one."""
    own = [match[0] for match in _TOKEN.finditer(text) if match.lastgroup == kind]
    choices = _unusual().get(kind, own) if random.random() < 0.7 else own
    if kind == "op" and random.random() < 0.9:  # of the same dialect
        choices = [name for name in choices if name.startswith(old.partition(".")[0])]
    return random.choice(choices or [old])


def _some_token(random, text):
    """Each kind is as likely as another, however rare its tokens are."""
    tokens = [match for match in _TOKEN.finditer(text) if match.lastgroup]
    kind = random.choice(sorted({match.lastgroup for match in tokens}))
    return random.choice([match for match in tokens if match.lastgroup == kind])


def one_token(random, text, other):
    token = _some_token(random, text)
    return _spliced(text, token.span(), _substitute(random, text, token.lastgroup, token[0]))


def every_such_token(random, text, other):
    """Since types must agree, these changes are the likeliest to verify."""
    token = _some_token(random, text)
    new = _substitute(random, text, token.lastgroup, token[0])
    return _TOKEN.sub(lambda match: new if match[0] == token[0] else match[0], text)


def every_such_type(random, text, other):
    if not (types := _TYPE.findall(text)):
        return text
    old = random.choice(types)
    resized = re.sub(r"\d+x", lambda _: random.choice(["?x", "0x", "1x", "", "2x3x"]), old, count=1)
    retyped = re.sub(_ELEMENT, random.choice(_unusual()["element"]), old)
    others = (random.choice(choices) for choices in (types, _TYPES, _TENSORS))
    return text.replace(old, random.choice([resized, resized, retyped, *others]))


def one_part(random, text, other):
    """Drops, repeats, empties or replaces a line, a bracket, an item, an attribute or a token."""
    pattern = random.choice([_LINE, _GROUP, _ITEM, _ITEM, _ATTRIBUTE, _ATTRIBUTE, _TOKEN])
    if not (parts := list(pattern.finditer(text))):
        return text
    part = random.choice(parts)
    borrowed = random.choice(list(pattern.finditer(other)) or parts)[0]
    old, comma = part[0], ", " if pattern is _ITEM else ""
    choices = ["", old + comma + old, old + comma + borrowed, borrowed, random.choice(parts)[0]]
    if pattern is _GROUP:
        choices += [old[0] + old[-1], old[0] * 500 + old + old[-1] * 500]
    if pattern is _ATTRIBUTE:
        choices = [borrowed, random.choice(parts)[0], random.choice(_ATTRIBUTES)]
    end = part.end() + (not (new := random.choice(choices)) and text.startswith(",", part.end()))
    return _spliced(text, (part.start(), end), new)


def mutated_text(random, text, other):
    """`other` is a program to borrow from."""
    changes = [one_token, one_token, every_such_token, every_such_type, one_part, one_part]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        text = random.choice(changes)(random, text, other).strip() or text
    return text


def mutated_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        if not data:
            break
        at, length = random.randrange(len(data)), random.choice([1, 2, 4, 8, 32])
        match random.randrange(12):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = random.randbytes(length)
            case 3:
                data[at : at + length] = random.choice([b"\0", b"\xff"]) * length
            case 4 | 5:
                data[at] = random.choice(data)
            case 6 | 7 | 8:  # the next or the last number, as bytecode spells them
                data[at] = (data[at] + random.choice([-4, -2, 2, 4])) % 256
            case _:
                data[at] ^= 1 << random.randrange(8)
    return bytes(data)


def mutate_json(random, root):
    """Drops or replaces one value, in place."""
    places, holders = [], [root]
    for holder in holders:
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        places += [(holder, key) for key in keys]
        holders += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
    holder, key = random.choice(places)
    values = [inner[at] for inner, at in places if not isinstance(inner[at], dict | list)]
    if random.random() < 0.25:
        del holder[key]
    else:
        holder[key] = random.choice(random.choice([values, _EDGES, [None, "", [], {}, 1.5, True]]))
