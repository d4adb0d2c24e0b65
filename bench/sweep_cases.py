"""What `sweep` computes: each function, as an expression that all three libraries evaluate."""

from collections.abc import Iterator
from dataclasses import dataclass

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int64", "uint8")
NUMBERS = FLOATS + INTEGERS
COMMON = ("float32", "float64", "bfloat16", "int32")

# Rows and columns. Nothing was tuned on these.
SMALL, LARGE, HUGE = (7, 11), (1999, 2111), (6007, 7013)
TALL, WIDE, NARROW = (1_400_003, 3), (3, 1_400_003), (60_013, 67)


@dataclass(frozen=True)
class Case:
    expression: str
    dtype: str
    shape: tuple[int, int]
    # Of `a`: "dense", "transposed" or "stepped". Or of `b`: a "row" or a "column", broadcast.
    layout: str = "dense"

    def __str__(self) -> str:
        layout = "" if self.layout == "dense" else f" {self.layout}"
        return f"{self.expression} {self.dtype} {self.shape[0]}x{self.shape[1]}{layout}"


def calls(names: str, arguments: str) -> list[str]:
    return [f"{name}({arguments})" for name in names.split()]


def along_each_axis(names: str, whole: bool = False) -> list[str]:
    ways = ["a, axis=0", "a, axis=1", *(["a"] if whole else [])]
    return [call for arguments in ways for call in calls(names, arguments)]


MATH = """sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh
    atanh erf sigmoid silu gelu gelu_tanh reciprocal ceil floor round trunc isfinite isinf isnan"""
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum equal not_equal
    less less_equal greater greater_equal logical_and logical_or logical_xor"""
BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
REDUCTIONS = "sum prod min max argmin argmax all any count_nonzero"

# `a` and `b` are matrices, `mask` is half true, `rows` and `columns` are random indices along each
# axis, `places` has one along the last for each element, and `rising` is a sorted vector.
POINTWISE = {
    FLOATS: [
        *calls(MATH, "a"),
        *calls("atan2 hypot logaddexp copysign nextafter", "a, b"),
        *("acosh(a + 1)", "a ** 3", "a ** 0.5"),
    ],
    NUMBERS: [
        *calls("abs negative sign signbit square relu logical_not copy", "a"),
        *calls(BINARY, "a, b"),
        *("clip(a, 1, 3)", "where(mask, a, b)", "a * 3", "a ** 2", "a // 3", "a % 3"),
        *(f"astype(a, {dtype})" for dtype in ("float16", "float64", "int64", "uint8")),
    ],
    INTEGERS: ["bitwise_invert(a)", *calls(BITWISE, "a, b")],
}
# These depend on the shape and the layout, and are tried on more of them.
STRUCTURAL = {
    COMMON: [
        *("a + b", "ascontiguous(a)"),
        *along_each_axis(REDUCTIONS, whole=True),
        *along_each_axis("cumulative_sum cumulative_prod sort argsort diff"),
        *(
            "take(a, rows, axis=0)",
            "take(a, columns, axis=1)",
            "take_along_axis(a, places, axis=1)",
        ),
        *("a[mask]", "nonzero(mask)[0]", "assigned(a, rows, b)", "assigned(a, mask, 1)"),
        *("assigned(a, inner, b[inner])", "add_at(a, rows, b)", "top_k(a, 2)[0]"),
        *("searchsorted(rising, a)", "unique_values(a)", "unique_counts(a)[1]"),
        *("concat([a, b], axis=0)", "concat([a, b], axis=1)", "stack([a, b], axis=2)"),
        *("roll(a, 1, 1)", "ascontiguous(flip(a))", "tile(a, (1, 2))", "repeat(a, 2, axis=1)"),
        *("pad(a)", "tril(a)", "vecdot(a, b)", "a @ a[0]", "a[:, 0] @ a", "a @ a[:5].T"),
    ],
    ("float32", "float64", "bfloat16"): [
        *along_each_axis("mean var std", whole=True),
        *along_each_axis("softmax log_softmax logsumexp"),
        *("layer_norm(a)", "rms_norm(a)"),
    ],
}
OTHERS = {
    NUMBERS: [
        *("ones_like(a)", "eye(side)", "a[:3] @ b.T"),
        *("a[:301, :403] @ b[:403, :509]", "a[:, :19] @ b[:19]", "a[:, :7].T @ b[:, :9]"),
        "reshape(a[:1995, :2100], (-1, 5, 5)) @ reshape(b[:1995, :2100], (-1, 5, 5))",
    ],
    ("float32", "float64"): [
        *("arange(n)", "linspace(n)", "uniform(n)", "normal(n)"),
        "attention(a[:601, :48], b[:, :48], b[:, 48:96])",
    ],
    ("int64",): ["arange(n)", "integers(n)", "permutation(n)"],
}


def all_cases() -> Iterator[Case]:
    for dtypes, expressions in POINTWISE.items():
        for each in expressions:
            yield Case(each, dtypes[0], SMALL)
            yield from (Case(each, dtype, LARGE) for dtype in dtypes)
    for each in ("a + b", "a < b", "exp(a)", "where(mask, a, b)"):
        for layout in ("stepped", "row", "column") if "b" in each else ("stepped",):
            yield from (Case(each, "float32", shape, layout) for shape in (LARGE, TALL))
    for dtypes, expressions in STRUCTURAL.items():
        for each in expressions:
            yield from (Case(each, "float32", shape) for shape in (SMALL, TALL, WIDE, NARROW))
            yield Case(each, "float32", LARGE, "transposed")
            yield from (Case(each, dtype, LARGE) for dtype in dtypes)
    for dtypes, expressions in OTHERS.items():
        yield from (Case(each, dtype, LARGE) for each in expressions for dtype in dtypes)
    for each in ("a + b", "exp(a)", "a[mask]", *along_each_axis("sum argmax softmax sort")):
        yield Case(each, "float32", HUGE)
