"""Each math function is within the bound that docs/ops.md gives for it."""

from pathlib import Path

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special
from strategies import FLOATS, cast, fetched

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

SAMPLES = 100_000
SAMPLES_BY_MPMATH = SAMPLES // 25


def in_its_precision(name):
    """SciPy's function for a float64, and mpmath's for a long double, which SciPy would narrow."""

    def precisely(x):
        with mpmath.workprec(80):
            # Beyond 100 these are constant to any precision here, and mpmath is slow.
            exact = getattr(mpmath, name)(mpmath.mpf(float(np.clip(x, -100, 100))))
            fraction, exponent = mpmath.frexp(exact)
            head = float(fraction)
            return np.ldexp(np.longdouble(head) + float(fraction - head), exponent)

    def function(x):
        if x.dtype == np.float64:
            return getattr(scipy.special, {"ncdf": "ndtr"}.get(name, name))(x)
        return np.array([precisely(each) for each in x], np.longdouble)

    return function


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu_tanh(x):
    pi, cubic = 4 * np.atan(x.dtype.type(1)), x.dtype.type("0.044715")
    return x * sigmoid(np.sqrt(8 / pi) * (x + cubic * x**3))


IN_NUMPY = [
    *("add", "subtract", "multiply", "divide", "reciprocal", "square", "sqrt", "hypot", "pow"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]
REFERENCES = {name: getattr(np, name) for name in IN_NUMPY} | {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": in_its_precision("erf"),
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * in_its_precision("ncdf")(x),
    "gelu_tanh": gelu_tanh,
}


def arguments(dtype, count, rng):
    """Every finite 16-bit float. Of the others: any bits, everyday sizes, and the hard places."""
    size = np.dtype(dtype).itemsize
    if size == 2:
        values = rng.permutation(2**16).astype("uint16").view(dtype)
    else:
        n = count // 8
        signs = rng.choice([-1, 1], n)
        parts = [
            np.frombuffer(rng.bytes(n * size), dtype),
            signs * 2 ** rng.uniform(-30, 30, n),
            *(rng.uniform(-end, end, n) for end in (1, 10, 110, 750)),
            signs * (1 + rng.choice([-1, 1], n) * 2 ** rng.uniform(-50, 0, n)),
            rng.integers(-10_000, 10_000, n) * (np.pi / 2),
        ]
        values = rng.permutation(np.concat([cast(part, dtype) for part in parts]))
    return values[np.isfinite(cast(values, "float64"))]


def documented_bounds():
    """The rows of the table: names, a condition, and the bounds for wide and for 16-bit floats."""
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    table = [line for line in page.partition("## Accuracy")[2].splitlines() if line[:3] == "| `"]
    rows = [[cell.strip().replace("`", "") for cell in line.split("|")[1:5]] for line in table]
    return [(names.split(", "), where or "x == x", *bounds) for names, where, *bounds in rows]


def ulps_between(actual, exact, dtype):
    limits, precise = ml_dtypes.finfo(dtype), exact.dtype.type
    # Infinity counts as the power of two after the largest float.
    top = np.ldexp(precise(1), limits.maxexp)
    actual, exact = np.clip(actual, -top, top), np.clip(exact, -top, top)
    _, exponent = np.frexp(np.maximum(abs(exact), precise(limits.smallest_normal)))
    ulps = abs(actual - exact) / np.ldexp(precise(limits.eps), exponent - 1)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, ulps)


def test_the_table_and_the_references_name_the_same_functions():
    assert {name for names, *_ in documented_bounds() for name in names} == set(REFERENCES)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
def test_the_usual_powers_are_accurate_whatever_the_neighbouring_exponents(dtype):
    rng = np.random.default_rng(0)
    x = np.concat([arguments(dtype, 4000, rng), np.array([0, -0.0, np.inf, -np.inf], dtype)])
    usual = np.array([2, 3, 0.5, -0.5, -1, 1.7], dtype)
    mixed = rng.choice(usual, len(x))
    together = fetched(oc.pow(oc.asarray(x), oc.asarray(mixed)))
    for exponent in usual:
        alone = fetched(oc.asarray(x) ** float(exponent))
        exact = np.pow(x.astype(np.longdouble), np.full(len(x), exponent, np.longdouble))
        assert ulps_between(alone.astype(np.longdouble), exact, dtype).max() <= 2
        assert np.array_equal(alone[mixed == exponent], together[mixed == exponent], True)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is no wider here")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REFERENCES)
@np.errstate(all="ignore")
def test_a_function_is_within_its_documented_bound(name, dtype):
    reference, rng = REFERENCES[name], np.random.default_rng(0)
    count = SAMPLES_BY_MPMATH if dtype == "float64" and name in ("erf", "gelu") else SAMPLES
    operands = [arguments(dtype, count, rng) for _ in range(getattr(reference, "nin", 1))]
    operands = [each[: min(map(len, operands))] for each in operands]
    precise = np.longdouble if dtype == "float64" else np.float64
    actual = fetched(getattr(oc, name)(*map(oc.asarray, operands))).astype(precise)
    exact = reference(*(each.astype(precise) for each in operands))

    # An argument that no row covers has no bound that it could meet.
    bound = np.full(len(exact), np.nan)
    terms = {"x": operands[0].astype(precise), "y": exact, "abs": abs, "min": np.minimum}
    for names, where, wide, half in documented_bounds():
        if name in names:
            formula = half if dtype.endswith("float16") else wide
            bound = np.where(eval(where, terms), eval(formula, terms), bound)
    ulps = ulps_between(actual, exact, dtype)
    worst = np.argmax(ulps - bound)
    assert ulps[worst] <= bound[worst], f"at {[each[worst] for each in operands]}"
