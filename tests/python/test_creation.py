"""Creation and conversion, against NumPy and array-api-strict."""

import array

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    FLOATS,
    INTEGERS,
    LARGE,
    LAYOUTS,
    ONE_OF_EACH_SIZE,
    Operand,
    agree,
    assert_matches,
    cast,
    is_float,
    operands,
    random_values,
    shapes,
    special_values,
)

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")


def dtypes(names=DTYPES):
    return st.none() | st.sampled_from([getattr(oc, name) for name in names])


fill_values = st.sampled_from([0, 7, -3, 300, True, False, 2.5, -0.0, 2**40])


@pytest.mark.parametrize("name", ["zeros", "ones"])
@given(shape=shapes() | st.integers(-1, 5), dtype=dtypes())
def test_zeros_and_ones_agree(name, shape, dtype):
    agree(name, shape, dtype=dtype)


@pytest.mark.parametrize("name", ["zeros_like", "ones_like"])
@given(x=operands(), dtype=dtypes())
def test_zeros_like_and_ones_like_agree(name, x, dtype):
    agree(name, x, dtype=dtype)


@given(x=operands(), dtype=dtypes())
def test_empty_starts_as_zeros(x, dtype):
    name = dtype and dtype.name
    assert_matches(oc.empty(x.shape, dtype=dtype), np.zeros(x.shape, name))
    assert_matches(oc.empty_like(x.tensor(), dtype=dtype), np.zeros_like(x.values, name))


@given(shape=shapes(), value=fill_values, dtype=dtypes())
def test_full_agrees(shape, value, dtype):
    agree("full", shape, value, dtype=dtype)


@given(x=operands(), value=fill_values, dtype=dtypes())
def test_full_like_agrees(x, value, dtype):
    agree("full_like", x, value, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_full_holds_every_special_value(dtype):
    for value in special_values(dtype).tolist():
        agree("full", 3, value, dtype=getattr(oc, dtype))


@given(
    start=st.integers(-100, 100),
    stop=st.none() | st.integers(-100, 100),
    step=st.integers(-9, 9).filter(bool),
    dtype=dtypes(["int8", "int32", "int64", *FLOATS]),
)
def test_arange_of_integers_agrees(start, stop, step, dtype):
    agree("arange", start, stop, step, dtype=dtype)


@given(
    start=st.floats(-50, 50, width=32, allow_subnormal=False),
    stop=st.floats(-50, 50, width=32, allow_subnormal=False),
    step=st.sampled_from([0.1, 0.25, 1 / 3, -0.7, 1, -3]),
    dtype=dtypes(["float32"]),
)
def test_arange_of_reals_agrees(start, stop, step, dtype):
    # NumPy rounds the step to the dtype, so its error grows with the position.
    scale = 50 * (1 + abs((stop - start) / step))
    agree("arange", start, stop, step, dtype=dtype, ulps=1, scale=scale, signed_zeros=False)


def test_arange_is_exact_at_the_ends_of_64_bits():
    for dtype, values in [
        ("int64", range(-(2**63), 2**63, 2**62 + 1)),
        ("uint64", range(2**64)[-3:]),
    ]:
        made = oc.arange(values.start, values.stop - 1, values.step, dtype=getattr(oc, dtype))
        assert made.tolist() == list(range(values.start, values.stop - 1, values.step))


@given(
    start=st.floats(-1e3, 1e3) | st.integers(-9, 9),
    stop=st.floats(-1e3, 1e3) | st.integers(-9, 9),
    num=st.integers(-1, 70),
    endpoint=st.booleans(),
    dtype=dtypes([*FLOATS, "int32"]),
)
def test_linspace_agrees(start, stop, num, endpoint, dtype):
    agree("linspace", start, stop, num, endpoint=endpoint, dtype=dtype, signed_zeros=False)


@given(
    rows=st.integers(-1, 9),
    columns=st.none() | st.integers(0, 33),
    k=st.integers(-10, 10),
    dtype=dtypes(),
)
def test_eye_agrees(rows, columns, k, dtype):
    agree("eye", rows, columns, k=k, dtype=dtype)


def test_large_tensors_are_created_to_their_end():
    agree("arange", 5, LARGE)
    agree("linspace", -1, 1, LARGE)
    agree("eye", 601, 503, k=-7)
    agree("full", LARGE, 3, dtype=oc.int16)


@pytest.mark.parametrize("name", ["tril", "triu"])
@given(
    x=operands(ONE_OF_EACH_SIZE, min_dims=2), k=st.integers(-5, 5) | st.sampled_from([-300, 300])
)
def test_a_triangle_agrees(name, x, k):
    agree(name, x, k=k)


@given(data=st.data(), dtype=st.sampled_from(DTYPES), indexing=st.sampled_from(["xy", "ij"]))
def test_meshgrid_agrees(data, dtype, indexing):
    vectors = st.integers(0, 5).flatmap(lambda length: operands([dtype], (length,)))
    lines = data.draw(st.lists(vectors, max_size=3))
    agree("meshgrid", *lines, indexing=indexing, numpy=lambda *x, **k: list(np.meshgrid(*x, **k)))


@given(
    values=st.sampled_from(
        [
            True,
            3,
            -0.0,
            [],
            [[]],
            [True, 2],
            [1, 2.5],
            [[1, 2], [3, 4]],
            (1, 300),
            [-1],
            [[1], [2, 3]],
        ]
    ),
    dtype=dtypes(),
)
def test_asarray_reads_python_values(values, dtype):
    agree("asarray", values, dtype=dtype)


@given(x=operands(), copy=st.sampled_from([None, True, False]))
def test_asarray_of_a_tensor_agrees(x, copy):
    agree("asarray", x, copy=copy)


@pytest.mark.parametrize("dtype", DTYPES)
def test_asarray_reads_numpy_arrays_of_any_strides(dtype):
    values = random_values(dtype, (4, 5, 6), special=True)
    for view in [
        values.T,
        values[::-1, 1::2],
        np.broadcast_to(values[0], (2, 5, 6)),
        values[1, 2, 3],
    ]:
        assert_matches(oc.asarray(view), view)


def test_asarray_reads_buffers_and_other_byte_orders():
    assert_matches(oc.asarray(array.array("h", [1, -2])), np.array([1, -2], "int16"))
    assert_matches(oc.asarray(np.array([1, -2], ">f4")), np.array([1, -2], "float32"))


@given(x=operands([name for name in DTYPES if name != "bfloat16"]))
def test_from_dlpack_agrees(x):
    agree("from_dlpack", x)
    assert_matches(oc.from_dlpack(np.asarray(x.values.T)), x.values.T)


def test_from_dlpack_reads_another_namespace():
    assert_matches(oc.from_dlpack(strict.arange(3)), np.arange(3))


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_astype_agrees_wherever_the_value_has_a_result(source, target):
    values = special_values(source)
    if is_float(source) and target in INTEGERS:
        limits, wide = np.iinfo(target), cast(values, "float64")
        values = values[(wide > limits.min - 1) & (wide < limits.max)]
    if "bfloat16" in (source, target):
        assert_matches(oc.astype(oc.asarray(values), getattr(oc, target)), cast(values, target))
    else:
        agree("astype", Operand(values), getattr(oc, target))


@pytest.mark.parametrize("target", INTEGERS)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_astype_saturates_floats_and_makes_nan_zero(source, target):
    limits = np.iinfo(target)
    x = oc.asarray(np.array([np.nan, -np.inf, -1e30, limits.max + 1, np.inf], source))
    expected = np.array([0, limits.min, limits.min, limits.max, limits.max], target)
    assert_matches(oc.astype(x, getattr(oc, target)), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_astype_reads_any_layout(layout):
    agree("astype", Operand(random_values("float64", (3, 33)), layout), oc.float16)


def test_astype_returns_its_argument_only_if_allowed_to():
    x = oc.ones(2)
    assert oc.astype(x, oc.float64, copy=False) is x
    assert oc.astype(x, oc.float64) is not x


WRONG_CALLS = {
    "a step of 0": (ValueError, lambda: oc.arange(0, 5, 0)),
    "an endless range": (ValueError, lambda: oc.arange(0, oc.inf)),
    "a range beyond its dtype": (OverflowError, lambda: oc.arange(300, dtype=oc.uint8)),
    "a real extent": (TypeError, lambda: oc.zeros((2.5,))),
    "too many elements": (ValueError, lambda: oc.zeros((2**40, 2**40))),
    "too many dimensions": (ValueError, lambda: oc.zeros((1,) * 33)),
    "a complex dtype": (TypeError, lambda: oc.zeros(2, dtype="complex64")),
    "a complex value": (TypeError, lambda: oc.asarray([1j])),
    "text": (TypeError, lambda: oc.asarray(["a"])),
    "an upload without a copy": (ValueError, lambda: oc.asarray([1], copy=False)),
    "a triangle of a vector": (ValueError, lambda: oc.tril(oc.ones(3))),
    "an unknown indexing": (ValueError, lambda: oc.meshgrid(oc.ones(2), indexing="yx")),
}


@pytest.mark.parametrize("fault", WRONG_CALLS)
def test_a_wrong_call_raises_at_once(fault):
    error, call = WRONG_CALLS[fault]
    with pytest.raises(error):
        call()
