"""Says in a sentence what StableHLO's specification requires of an op, and links to its section."""

_SPEC = "https://github.com/openxla/stablehlo/blob/main/docs/spec.md"
_CHLO = "https://openxla.org/stablehlo/generated/chlo"

VALID = (
    "refc's verifier finds that the program meets the constraints of its ops. A refusal may still"
    " mean that the engine leaves something out on purpose."
)

_IEEE = "For floats it is the operation of IEEE 754, which rounds to nearest and keeps subnormals."
_CLAUSES = {
    "add": f"For booleans it is OR. {_IEEE} Integer overflow is implementation-defined.",
    "multiply": f"For booleans it is AND. {_IEEE} Integer overflow is implementation-defined.",
    "subtract sqrt abs negate": f"{_IEEE} Integer overflow is implementation-defined.",
    "divide": f"For integers it discards the fraction. {_IEEE}",
    "remainder": "The result has the dividend's sign, and is smaller than the divisor.",
    "maximum minimum clamp": (
        "Floats follow `maximum` and `minimum` of IEEE 754, so a NaN operand gives NaN. Complex"
        " numbers are ordered by their real and then their imaginary parts."
    ),
    "power": (
        "For floats it is `pow` of IEEE 754, so a negative base to a whole power has a real result."
        " No accuracy is stated."
    ),
    "atan2 cbrt cosine exponential exponential_minus_one log log_plus_one rsqrt sine tan tanh": (
        "For floats it is the function of IEEE 754, special values included. No accuracy is stated,"
        " so a small error breaks no rule."
    ),
    "logistic": "For floats it is `1 / (1 + exp(-x))`. No accuracy is stated.",
    "floor ceil round_nearest_afz round_nearest_even": "It rounds to a whole number, exactly.",
    "sign": "It gives -1 or 1, or else the operand if that is a zero or a NaN.",
    "and or xor not": "It is logical for booleans, and bitwise for integers.",
    "shift_left shift_right_arithmetic shift_right_logical": "It shifts each element's bits.",
    "popcnt count_leading_zeros": "It counts within the bits of the element's own type.",
    "compare": (
        "Floats compare as in IEEE 754, by its total order with `TOTALORDER`. Complex numbers are"
        " ordered by their real and then their imaginary parts."
    ),
    "select": "Each element is that of `on_true` where `pred` holds, and else that of `on_false`.",
    "convert": (
        "A value that the new type holds is kept. A float is truncated to an integer, `true` gives"
        " 1, and anything but 0 gives `true`. Rounding and overflow are left open."
    ),
    "gather dynamic_gather": "Each start index is clamped, so that its slice lies in the operand.",
    "dynamic_slice dynamic_update_slice": "The start indices are clamped, so that the slice fits.",
    "scatter": (
        "Each element of the updates is combined with the result's, in any order. An element whose"
        " place is out of bounds is skipped."
    ),
    "reduce": "It applies its body to all the elements and the initial value, in any grouping.",
    "reduce_window": "It pads and dilates with the initial value, and then reduces each window.",
    "dot_general": "It sums products over the contracted dimensions, in any order.",
    "convolution dynamic_conv": (
        "Each element is the dot product of the kernel with a window of the input, after padding"
        " and dilating it with zeros."
    ),
    "sort": "It orders by its comparator, and with `is_stable` keeps equal elements in order.",
    "pad dynamic_pad": "It pads at the edges and between elements. Negative padding cuts.",
    "iota dynamic_iota": "Each element is its own index along `iota_dimension`.",
    "broadcast_in_dim dynamic_broadcast_in_dim concatenate reshape dynamic_reshape reverse slice"
    " transpose": "It only moves elements, so each is exactly one of an operand's.",
    "while": "It runs its body for as long as its condition holds, and gives the last values.",
    "get_dimension_size": "It gives the size of one dimension, as an `i32`.",
    "if": "It runs the one branch that `pred` selects.",
    "case": "It runs the branch that the index selects, or the last if that is out of range.",
}
_OF_OP = {f"stablehlo.{op}": clause for ops, clause in _CLAUSES.items() for op in ops.split()}
# These ops are in the dialect, but have no section in the specification.
_UNSPECIFIED = {
    "dot",
    "einsum",
    "broadcast",
    "real_dynamic_slice",
    "torch_index_select",
    "create_token",
}


def clause_of(op: str) -> str:
    """Returns a line of Markdown."""
    dialect, _, name = op.partition(".")
    if dialect == "chlo":
        return f"[`{op}`]({_CHLO}) has no specification, and is held to the function of its name."
    if dialect != "stablehlo" or name in _UNSPECIFIED:
        return f"`{op}` has no section in StableHLO's specification."
    return f"[`{op}`]({_SPEC}#{name}): {_OF_OP.get(op, 'See the semantics in its section.')}"
