"""Reductions and running totals, against NumPy and array-api-strict."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    FLOATS,
    LARGE,
    Operand,
    agree,
    assert_matches,
    cast,
    is_float,
    one_axis,
    operands,
    random_values,
    some_axes,
)

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

EXACT = ["min", "max", "all", "any", "count_nonzero", "argmin", "argmax"]
TOTALS = ["sum", "prod", "cumulative_sum", "cumulative_prod"]


def orderless(x, name):
    """Floats whose sums or products are the same in any order, and at any precision."""
    if not is_float(x.values.dtype):
        return x
    values = cast(x.values, "float64")
    small = np.sign(values) * (abs(values) > 1) if "sum" in name else np.sign(values)
    values = np.where(np.isfinite(values), small, values)
    if "prod" in name:
        values.flat[1:5] *= 2
    return Operand(cast(values, x.values.dtype), x.layout)


@pytest.mark.parametrize("name", ["min", "max", "all", "any", "count_nonzero"])
@given(x=operands(), keepdims=st.booleans(), data=st.data())
def test_an_exact_reduction_agrees(name, x, keepdims, data):
    agree(name, x, axis=data.draw(some_axes(x.ndim)), keepdims=keepdims, signed_zeros=False)


@pytest.mark.parametrize("name", ["argmin", "argmax"])
@given(x=operands(), keepdims=st.booleans(), data=st.data())
def test_the_first_extreme_or_nan_is_found(name, x, keepdims, data):
    axis = data.draw(st.none() | one_axis(x.ndim)) if x.ndim else None
    agree(name, x, axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("name", ["sum", "prod"])
@given(x=operands(), keepdims=st.booleans(), data=st.data())
def test_a_total_agrees(name, x, keepdims, data):
    agree(name, orderless(x, name), axis=data.draw(some_axes(x.ndim)), keepdims=keepdims)


@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
@given(x=operands(), initial=st.booleans(), data=st.data())
def test_a_running_total_agrees(name, x, initial, data):
    axis = data.draw(one_axis(x.ndim) if x.ndim > 1 else st.sampled_from([None, 0, -1]))
    # array-api-strict adds the initial 0.0 to a first -0.0, and NumPy doesn't.
    agree(name, orderless(x, name), axis=axis, include_initial=initial, signed_zeros=not initial)


@pytest.mark.parametrize("name", TOTALS)
@pytest.mark.parametrize(
    ("source", "target"),
    [("int64", "int8"), ("float64", "int32"), ("uint8", "float32"), ("int8", "bool")],
)
def test_a_total_converts_each_element_to_its_dtype_first(name, source, target):
    x = Operand(cast([100.5, 3.5, 90, 2], source))
    agree(name, x, dtype=getattr(oc, target))


@pytest.mark.parametrize("name", [*EXACT, *TOTALS, "mean", "var", "std"])
def test_every_dtype_has_the_result_dtype_of_numpy(name):
    for dtype in DTYPES:
        agree(name, Operand(cast([1, 0, 3, 0], dtype)), ulps=1)


@given(x=operands(special=False), keepdims=st.booleans(), data=st.data())
def test_mean_agrees(x, keepdims, data):
    # Terms of about 3 cancel, so the error is relative to them.
    axis = data.draw(some_axes(x.ndim))
    agree("mean", x, axis=axis, keepdims=keepdims, ulps=2, scale=3, signed_zeros=False)


@pytest.mark.parametrize("name", ["var", "std"])
@given(
    x=operands(special=False),
    keepdims=st.booleans(),
    correction=st.sampled_from([0, 1, 0.5, 5]),
    data=st.data(),
)
def test_a_spread_agrees(name, x, keepdims, correction, data):
    def unrounded(values, **options):
        """NumPy rounds each partial sum to the dtype, which for float16 leaves few digits."""
        result = getattr(np, name)(cast(values, "float64"), **options)
        return cast(result, values.dtype if is_float(values.dtype) else "float64")

    options = {"axis": data.draw(some_axes(x.ndim)), "keepdims": keepdims, "correction": correction}
    ulps = 1 if x.values.dtype.name.endswith("float16") else 16
    agree(name, x, **options, numpy=unrounded, ulps=ulps, scale=3)


@pytest.mark.parametrize("name", ["mean", "var", "std"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_spread_through_a_moment(name, dtype):
    values = cast([[1, np.nan], [1, np.inf], [np.inf, -np.inf], [1, 3]], dtype)
    agree(name, Operand(values), axis=1)


def test_var_does_not_cancel_far_from_zero():
    assert oc.var(oc.asarray([1e9 + 1, 1e9 + 2, 1e9 + 3]), correction=1).item() == 1


@given(x=operands(min_dims=1), n=st.integers(0, 4), data=st.data())
def test_diff_agrees(x, n, data):
    axis, ends = data.draw(one_axis(x.ndim)), {}
    for end in data.draw(st.sets(st.sampled_from(["prepend", "append"])).map(sorted)):
        shape = list(x.shape)
        shape[axis] = data.draw(st.integers(0, 2))
        ends[end] = data.draw(operands([x.values.dtype.name], tuple(shape)))
    if x.values.dtype == "bfloat16":
        n = min(n, 1)  # The float32 that stands in for it isn't rounded between the steps.
    agree("diff", x, axis=axis, n=n, **ends)


@pytest.mark.parametrize("name", [*EXACT, *TOTALS])
@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("shape", [(LARGE,), (3, 100_003), (100_003, 3), (67, 71, 73)], ids=str)
def test_a_large_tensor_agrees_along_each_axis(name, dtype, shape):
    values = random_values(dtype, shape)
    if dtype == "int64":  # Odd numbers, whose wrapped product never becomes 0.
        values = np.random.default_rng(0).integers(-(2**40), 2**40, shape) | 1
    if name in ("all", "any"):
        values = np.full(shape, name == "all", dtype)
        values.flat[-2] = name != "all"
    x = orderless(Operand(values), name) if name in TOTALS else Operand(values)
    if "prod" in name:
        x.values[x.values == 0] = 1
    for axis in [*range(len(shape)), *([] if "cumulative" in name else [None])]:
        agree(name, x, axis=axis)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_long_sum_is_rounded_once(dtype):
    values = abs(random_values(dtype, LARGE)) / np.array(64, dtype)
    exact = math.fsum(values.tolist())
    assert_matches(oc.sum(oc.asarray(values)), cast(exact, dtype))
    assert_matches(oc.mean(oc.asarray(values)), cast(exact / LARGE, dtype))


@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
def test_a_long_running_total_of_reals_stays_close(name):
    # NumPy's own rounding errors add up as a random walk.
    x = Operand(1 + random_values("float64", LARGE) / 1e4)
    agree(name, x, ulps=math.sqrt(LARGE))


@pytest.mark.parametrize("name", [*EXACT, *TOTALS, "mean", "var", "std", "diff"])
def test_an_axis_out_of_range_is_an_index_error(name):
    with pytest.raises(IndexError, match="axis"):
        getattr(oc, name)(oc.ones((2, 3)), axis=2)


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
def test_an_empty_axis_has_no_extreme(name):
    with pytest.raises(ValueError, match="empty"):
        getattr(oc, name)(oc.ones((2, 0)), axis=1)


def test_an_axis_cannot_be_reduced_twice():
    with pytest.raises(ValueError, match="axis"):
        oc.sum(oc.ones((2, 3)), axis=(1, -1))


def test_a_running_total_of_a_matrix_needs_an_axis():
    with pytest.raises(ValueError, match="axis"):
        oc.cumulative_sum(oc.ones((2, 3)))


def test_diff_refuses_a_negative_order():
    with pytest.raises(ValueError, match="negative"):
        oc.diff(oc.ones(3), n=-1)
