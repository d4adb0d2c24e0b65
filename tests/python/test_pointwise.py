"""The standard's elementwise functions and operators, against NumPy and array-api-strict."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    FLOATS,
    INTEGERS,
    LARGE,
    LAYOUTS,
    SIGNED,
    VECTOR_EDGES,
    Operand,
    agree,
    assert_matches,
    cast,
    is_float,
    operands,
    random_values,
    shapes,
    shapes_within,
    special_values,
)

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

MATH = [
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan"),
    *("tanh", "exp", "expm1", "log", "log10", "log1p", "log2"),
]
UNARY = [
    *MATH,
    *("abs", "bitwise_invert", "ceil", "conj", "floor", "imag", "isfinite", "isinf", "isnan"),
    *("logical_not", "negative", "positive", "real", "reciprocal", "round", "sign", "signbit"),
    *("sqrt", "square", "trunc"),
]
BINARY = [
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
    *("logical_and", "logical_or", "logical_xor", "maximum", "minimum"),
    *("atan2", "copysign", "hypot", "logaddexp", "nextafter"),
]
OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"},
    **{"floordiv": "floor_divide", "mod": "remainder", "pow": "pow"},
    **{"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
    **{"gt": "greater", "ge": "greater_equal"},
}
# Every example is a new kernel, and there are many functions.
few = settings(max_examples=settings().max_examples // 5)


def tolerance(name):
    """NumPy's own math is a few ULP off. test_accuracy.py holds the tight bounds."""
    if name == "logaddexp":
        return {"ulps": 6, "scale": 1}
    if name in [*MATH, "atan2", "hypot", "pow"]:
        return {"ulps": 6}
    # Neither the standard nor NumPy says which of two zeros is the greater.
    return {"signed_zeros": name not in ("maximum", "minimum")}


def dtypes_for(name):
    return [*INTEGERS, "bool"] if name.startswith("bitwise") else DTYPES


def values_of(x):
    return x.values if isinstance(x, Operand) else np.asarray(x)


def defined(name, left, right):
    """The right operand, without the zeros that would fail an integer division."""
    reals = any(is_float(values_of(each).dtype) for each in (left, right))
    if name not in ("floor_divide", "remainder") or reals:
        return right
    if not isinstance(right, Operand):
        return right or type(right)(1)
    return Operand(np.where(right.values == 0, True, right.values), right.layout)


def check_unary(name, x):
    if x.values.dtype == "bool" and name in ("conj", "positive", "round"):
        assert_matches(getattr(oc, name)(x.tensor()), x.values)
    elif name == "reciprocal":
        agree(name, x, numpy=lambda values: 1 / values)
    else:
        agree(name, x, **tolerance(name))


def check_binary(name, left, right, function=None):
    dtypes = {x.values.dtype.name for x in (left, right) if isinstance(x, Operand)}
    if name == "nextafter" and dtypes & {"float16", "bfloat16"}:
        check_half_nextafter(left, right)
    else:
        agree(function or name, left, defined(name, left, right), **tolerance(name))


def check_half_nextafter(*pair):
    """float32's neighbour won't do for bfloat16, and of two equal float16 NumPy gives the first."""
    tensors = [x.tensor() if isinstance(x, Operand) else x for x in pair]
    left, right = (cast(values_of(x), oc.result_type(*tensors).name) for x in pair)
    with np.errstate(all="ignore"):
        expected = np.where(left == right, right, np.nextafter(left, right))
    assert_matches(oc.nextafter(*tensors), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_a_unary_function_agrees_on_special_values(name, dtype):
    check_unary(name, Operand(special_values(dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_a_binary_function_agrees_on_every_pair_of_special_values(name, dtype):
    left, right = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2))
    if name == "pow" and dtype in SIGNED:
        right = np.maximum(right, 0)
    check_binary(name, Operand(left), Operand(right))


@pytest.mark.parametrize("name", UNARY)
@few
@given(x=operands())
def test_a_unary_function_agrees_on_any_layout(name, x):
    check_unary(name, x)


@pytest.mark.parametrize("name", BINARY)
@few
@given(shape=shapes(), data=st.data())
def test_a_binary_function_broadcasts_and_promotes(name, shape, data):
    dtypes = dtypes_for(name)
    left, right = (data.draw(operands(dtypes, data.draw(shapes_within(shape)))) for _ in "ab")
    check_binary(name, left, right)


@pytest.mark.parametrize("function", ["add", "less"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_pair_of_dtypes_promotes_as_in_numpy(function, dtype):
    for other in DTYPES[DTYPES.index(dtype) :]:
        left, right = np.meshgrid(special_values(dtype), special_values(other))
        check_binary(function, Operand(left), Operand(right))


@pytest.mark.parametrize("pair", [("int8", "uint8"), ("int16", "uint16"), ("int8", "int16")])
def test_math_on_two_integers_promotes_their_floats(pair):
    check_binary("hypot", *(Operand(random_values(dtype, 9)) for dtype in pair))


@pytest.mark.parametrize("name", BINARY)
@few
@given(reflected=st.booleans(), data=st.data())
def test_a_binary_function_takes_a_python_number_on_either_side(name, reflected, data):
    x = data.draw(operands(dtypes_for(name), max_dims=1))
    reals = [] if name.startswith("bitwise") else [0.5, -0.0, float("inf"), float("nan")]
    number = data.draw(st.sampled_from([2, True, -3, 100, *reals]))
    check_binary(name, *((number, x) if reflected else (x, number)))


@pytest.mark.parametrize("symbol", OPERATORS)
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_operator_and_its_reflection_agree(symbol, dtype):
    x, y = (Operand(abs(random_values(dtype, 9, seed))) for seed in (1, 2))
    for left, right in [(x, y), (x, 3), (3, x), (x, 2.5), (2.5, x)]:
        check_binary(OPERATORS[symbol], left, right, getattr(operator, symbol))


@pytest.mark.parametrize("symbol", ["neg", "pos", "abs", "invert"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "float64"])
def test_a_unary_operator_agrees(symbol, dtype):
    agree(getattr(operator, symbol), Operand(special_values(dtype)))


@pytest.mark.parametrize("other", [np.float64(2), np.int8(2), np.arange(3.0), [1, 2, 3]], ids=repr)
def test_numpy_operands_and_lists_keep_their_dtype_on_either_side(other):
    values = np.array([1, 2, 4], "float32")
    assert_matches(oc.asarray(values) - other, values - other)
    assert_matches(other - oc.asarray(values), other - values)


@pytest.mark.parametrize("number", [-1, 256, 2**63, 2**64 - 1, -(2**63), 2**64, -(2**70)])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64", "float64"])
@pytest.mark.parametrize("symbol", ["add", "truediv", "lt", "eq"])
def test_an_integer_that_does_not_fit_overflows_only_where_numpy_says(symbol, dtype, number):
    agree(getattr(operator, symbol), Operand(special_values(dtype)), number)


@given(shape=shapes(), data=st.data())
def test_where_broadcasts_and_promotes(shape, data):
    kinds = (["bool", "bool", "float32", "int8"], DTYPES, DTYPES)
    agree("where", *(data.draw(operands(each, data.draw(shapes_within(shape)))) for each in kinds))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_where_takes_python_numbers(dtype):
    condition, x = (Operand(random_values(each, 9)) for each in ("bool", dtype))
    for choices in [(x, 2), (0.5, x), (x, True), (1, 2.5), (True, False)]:
        agree("where", condition, *choices)


@given(x=operands([*FLOATS, *INTEGERS]), data=st.data())
def test_clip_takes_tensors_numbers_and_no_bounds(x, data):
    tensors = shapes_within(x.shape).flatmap(lambda shape: operands([x.values.dtype.name], shape))
    low, high = (data.draw(tensors | st.none() | st.just(number)) for number in (1, 5))
    # With crossed bounds the standard is silent, and array-api-strict raises.
    agree("clip", x, min=low, max=high, signed_zeros=False)


def test_clip_keeps_the_dtype_of_x_as_the_standard_says():
    x, low = oc.asarray([1, 5], dtype=oc.float32), oc.asarray([2.0])
    assert_matches(oc.clip(x, low), np.array([2, 5], "float32"))


def test_clip_takes_integer_bounds_beyond_the_dtype():
    agree("clip", Operand(special_values("uint8")), -1, 300)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_length_around_a_vector_is_computed_to_its_end(layout):
    for length in [*range(7), *VECTOR_EDGES, LARGE]:
        x, y = (random_values(dtype, (2, length)) for dtype in ("float32", "int8"))
        agree("subtract", Operand(x, layout), Operand(y))


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_an_integer_division_by_zero_fails_where_it_is_read(name):
    result = getattr(oc, name)(oc.asarray([1, 2]), oc.asarray([1, 0]))
    with pytest.raises(ZeroDivisionError, match=name):
        result.numpy()


def test_an_integer_to_a_negative_power_fails():
    with pytest.raises(ValueError, match="negative power"):
        oc.pow(oc.asarray([2]), oc.asarray([-1])).numpy()


def test_a_shape_error_names_both_sizes():
    with pytest.raises(ValueError, match=r"add.*\b3\b.*\b4\b"):
        oc.ones((2, 3)) + oc.ones((2, 4))


@pytest.mark.parametrize("other", ["text", None, 1j, object()], ids=lambda x: type(x).__name__)
def test_an_operand_that_is_no_real_number_is_a_type_error(other):
    with pytest.raises(TypeError):
        oc.add(oc.ones(2), other)
    with pytest.raises(TypeError):
        oc.ones(2) * other


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_is_exact_near_multiples_and_for_quotients_of_any_size(dtype):
    random = np.random.default_rng(0)
    b = np.exp2(random.uniform(-140, 20, 2**16)).astype(dtype) * random.choice(
        [-1, 1], 2**16
    ).astype(dtype)
    multiples = b * np.round(np.exp2(np.linspace(-2, 60, len(b)))).astype(dtype)
    for a in (multiples, np.nextafter(multiples, 0), -np.nextafter(multiples, np.inf)):
        assert np.array(oc.remainder(oc.asarray(a), b)).tobytes() == (a % b).tobytes()
