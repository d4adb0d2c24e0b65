"""Sorting, searching and distinct values, against NumPy and array-api-strict."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    LARGE,
    LAYOUTS,
    Operand,
    agree,
    assert_matches,
    cast,
    one_axis,
    operands,
    random_values,
    special_values,
    stable_order,
)

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")


def stable_sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, stable_order(x, axis, descending), axis)


def check_sorts(x, **options):
    agree("argsort", x, numpy=stable_order, **options)
    # The standard leaves the order of -0.0 and 0.0 open.
    agree("sort", x, numpy=stable_sort, signed_zeros=False, **options)


@given(x=operands(min_dims=1), descending=st.booleans(), data=st.data())
def test_sort_and_argsort_agree(x, descending, data):
    check_sorts(x, axis=data.draw(one_axis(x.ndim)), descending=descending)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values_are_sorted_stably_at_any_length(dtype, descending):
    for length in [1, 2, 17, 100, 1000, 5000]:
        values = np.random.default_rng(length).choice(special_values(dtype), length)
        check_sorts(Operand(values), descending=descending)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "float64"])
def test_many_short_rows_are_sorted_stably_at_any_length(dtype):
    for length in [*range(1, 35), 63, 100, 129, 255, 256, 257]:
        x = random_values(dtype, (37, length), seed=length, special=True)
        check_sorts(Operand(x), axis=-1, descending=length % 2 == 1)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((LARGE,), 0), ((100_003, 3), 0), ((100_003, 3), 1), ((601, 503), 1)],
    ids=str,
)
def test_a_large_tensor_is_sorted(shape, axis, dtype, descending):
    x = random_values(dtype, shape, special=True)
    expected = stable_order(x, axis, descending)
    assert_matches(oc.argsort(oc.asarray(x), axis=axis, descending=descending), expected)
    ordered = oc.sort(oc.asarray(x), axis=axis, descending=descending)
    assert_matches(ordered, np.take_along_axis(x, expected, axis), signed_zeros=False)


def test_sort_puts_the_negative_zero_first():
    assert_matches(oc.sort(oc.asarray([0.0, -0.0, 0.0])), np.array([-0.0, 0.0, 0.0]))


def test_an_unstable_sort_is_still_a_sort():
    x = oc.asarray([3, 1, 2])
    assert oc.sort(x, stable=False).tolist() == [1, 2, 3]
    assert oc.argsort(x, stable=False).tolist() == [1, 2, 0]


@given(
    table=operands(min_dims=1, max_dims=1),
    layout=st.sampled_from(LAYOUTS),
    side=st.sampled_from(["left", "right"]),
    data=st.data(),
)
def test_searchsorted_agrees_with_and_without_a_sorter(table, layout, side, data):
    values = data.draw(operands([table.values.dtype.name]) | operands())
    order = stable_order(table.values)
    agree("searchsorted", Operand(table.values[order], layout), values, side=side)
    agree("searchsorted", table, values, side=side, sorter=Operand(order))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_searchsorted_places_special_values(dtype, side):
    values = special_values(dtype)
    agree("searchsorted", Operand(stable_sort(np.tile(values, 2))), Operand(values), side=side)


def test_searchsorted_takes_a_python_number():
    agree("searchsorted", Operand(np.arange(5, dtype="uint8")), 2.5)
    agree("searchsorted", Operand(np.arange(5, dtype="uint8")), 300)


@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse"])
@given(x=operands())
def test_distinct_values_agree(name, x):
    if name == "unique_inverse":  # NumPy's numbers several NaNs in no fixed order.
        x.values.flat[np.flatnonzero(x.values != x.values)[1:]] = 0
        x = Operand(x.values, x.layout)
    agree(name, x, signed_zeros=False)


@given(x=operands())
def test_unique_values_are_sorted(x):
    # NumPy's unique_values, which array-api-strict calls, promises no order.
    wide = cast(x.values, "float32") if x.values.dtype == "bfloat16" else x.values
    expected = cast(np.unique_counts(wide).values, x.values.dtype)
    assert_matches(oc.unique_values(x.tensor()), expected, signed_zeros=False)


@given(x=operands(min_dims=1))
def test_nonzero_agrees(x):
    agree("nonzero", x)


def test_a_large_tensor_is_searched_to_its_end():
    table, values = (random_values("float32", LARGE, seed, special=True) for seed in (1, 2))
    agree("searchsorted", Operand(np.sort(table)), Operand(values, "reversed"), side="right")
    agree("nonzero", Operand(random_values("bool", LARGE)))
    agree("nonzero", Operand(random_values("int8", (67, 71, 73)), "transposed"))
    agree("nonzero", Operand(np.arange(LARGE) == LARGE - 1))
    agree("unique_all", Operand(np.random.default_rng(0).integers(0, 100_000, LARGE)))


WRONG_CALLS = {
    "a sort of a scalar": (IndexError, lambda x: oc.sort(x[0, 0])),
    "an axis out of range": (IndexError, lambda x: oc.argsort(x, axis=2)),
    "a search in a matrix": (ValueError, lambda x: oc.searchsorted(x, x)),
    "an unknown side": (ValueError, lambda x: oc.searchsorted(x[0], x, side="middle")),
    "a short sorter": (ValueError, lambda x: oc.searchsorted(x[0], x, sorter=oc.arange(2))),
    "nonzero of a scalar": (ValueError, lambda x: oc.nonzero(x[0, 0])),
}


@pytest.mark.parametrize("fault", WRONG_CALLS)
def test_a_wrong_call_raises_at_once(fault):
    error, call = WRONG_CALLS[fault]
    with pytest.raises(error):
        call(oc.ones((2, 3)))
