"""The functions that models need beyond the standard, against references in NumPy's float64."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    FLOATS,
    LARGE,
    ONE_OF_EACH_SIZE,
    Operand,
    assert_matches,
    cast,
    indices_into,
    is_float,
    one_axis,
    operands,
    random_values,
    shapes,
    shapes_within,
    some_axes,
    special_values,
    stable_order,
)

import opchain as oc

pytestmark = [
    pytest.mark.usefixtures("cluster"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

ACTIVATIONS = {
    "erf": scipy.special.erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": scipy.special.expit,
    "silu": lambda x: x * scipy.special.expit(x),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": lambda x: (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2 * x,
}
# Every example of a composition is several new kernels.
few = settings(max_examples=settings().max_examples // 2)


def wide(x):
    return cast(x.values, "float64")


def assert_rounds(actual, exact, like, scale=1):
    """16-bit floats are rounded once. The others lose a few bits in each step of a composition."""
    dtype = like.values.dtype if is_float(like.values.dtype) else np.dtype("float64")
    ulps = 1 if dtype.itemsize == 2 else 16
    assert_matches(actual, cast(exact, dtype), ulps, scale, signed_zeros=False)


@pytest.mark.parametrize("name", ACTIVATIONS)
@few
@given(x=operands(FLOATS, special=False))
def test_an_activation_agrees_on_any_layout(name, x):
    assert_rounds(getattr(oc, name)(x.tensor()), ACTIVATIONS[name](wide(x)), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_agrees_on_special_values(name, dtype):
    x = Operand(special_values(dtype))
    # Minus infinity has the limit, where the formulas would multiply it by 0.
    expected = ACTIVATIONS[name](np.maximum(wide(x), np.finfo("float64").min))
    assert_rounds(getattr(oc, name)(x.tensor()), expected, x)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_makes_integers_floats_as_exp_does(name):
    for dtype in ["int8", "uint16", "int64"]:
        values = np.array([1, 2, 3], dtype)
        expected = cast(ACTIVATIONS[name](values.astype("float64")), np.exp(values).dtype)
        assert_matches(getattr(oc, name)(oc.asarray(values)), expected, ulps=4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_relu_keeps_the_dtype_and_nan(dtype):
    values = special_values(dtype)
    expected = np.where(values < 0, np.zeros_like(values), values)
    assert_matches(oc.relu(oc.asarray(values)), expected, signed_zeros=False)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@few
@given(x=operands(min_dims=1, special=False), data=st.data())
def test_a_softmax_agrees(name, x, data):
    axis = data.draw(some_axes(x.ndim))
    expected = getattr(scipy.special, name)(wide(x), axis) if x.values.size else wide(x)
    assert_rounds(getattr(oc, name)(x.tensor(), axis=axis), expected, x)


@few
@given(x=operands(special=False), keepdims=st.booleans(), data=st.data())
def test_logsumexp_agrees(x, keepdims, data):
    axis = data.draw(some_axes(x.ndim))
    expected = np.log(np.sum(np.exp(wide(x)), axis, keepdims=keepdims))
    assert_rounds(oc.logsumexp(x.tensor(), axis=axis, keepdims=keepdims), expected, x)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_exponentials_neither_overflow_nor_lose_a_mask(name, dtype):
    rows = [[6e4, 6e4], [-6e4, -6e4], [0, -np.inf], [-np.inf, -np.inf], [1, np.nan], [0, -900]]
    x = Operand(cast(rows, dtype))
    expected = getattr(scipy.special, name)(wide(x), axis=-1)
    assert_rounds(getattr(oc, name)(x.tensor(), axis=-1), expected, x)


def test_logsumexp_of_infinity_is_infinity():
    assert oc.logsumexp(oc.asarray([1, oc.inf, oc.inf])).item() == oc.inf


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@few
@given(
    x=operands(FLOATS, min_dims=1, special=False), eps=st.sampled_from([1e-5, 0.5]), data=st.data()
)
def test_a_norm_agrees(name, x, eps, data):
    axis = data.draw(st.just(-1) | some_axes(x.ndim))
    centred = wide(x) - (np.mean(wide(x), axis, keepdims=True) if name == "layer_norm" else 0)
    spread = np.sqrt(np.mean(centred**2, axis, keepdims=True) + eps)
    expected, given = centred / spread, {}
    for role, apply in [("weight", np.multiply), ("bias", np.add)][: 1 + (name == "layer_norm")]:
        if data.draw(st.booleans()):
            term = data.draw(operands([x.values.dtype.name], x.shape[-1:], special=False))
            expected, given[role] = apply(expected, wide(term)), term.tensor()
    # The rounding error of the mean is divided by the spread too.
    scale = 3 + abs(wide(x)) / spread
    assert_rounds(getattr(oc, name)(x.tensor(), **given, eps=eps, axis=axis), expected, x, scale)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_a_norm_of_float16_does_not_overflow_in_its_squares(name):
    x = oc.asarray([3e4, -3e4], dtype=oc.float16)
    assert_matches(getattr(oc, name)(x), np.array([1, -1], "float16"))


@given(
    batch=shapes(max_dims=2),
    dtype=st.sampled_from(FLOATS),
    causal=st.booleans(),
    scale=st.sampled_from([None, 0.03]),
    mask_dtype=st.sampled_from([None, "bool", "float32"]),
    data=st.data(),
)
@few
def test_attention_agrees(batch, dtype, causal, scale, mask_dtype, data):
    rows, width, earlier = (data.draw(st.sampled_from([3, 1, 17])) for _ in range(3))
    length, shared = rows + earlier - 1, data.draw(shapes_within(batch))
    q, k, v = (
        data.draw(operands([dtype], shape, special=False))
        for shape in [(*batch, rows, width), (*shared, length, width), (*shared, length, 5)]
    )
    scores = wide(q) @ wide(k).mT * (scale or width**-0.5)
    sensitivity = 3 * (1 + abs(scores).max(initial=0)) if dtype in FLOATS[:2] else 1
    if causal:
        scores = np.where(np.tri(rows, length, length - rows), scores, -np.inf)
    mask = mask_dtype and random_values(mask_dtype, data.draw(shapes_within(scores.shape)))
    if mask_dtype:
        scores = np.where(mask, scores, -np.inf) if mask_dtype == "bool" else scores + mask
        mask = oc.asarray(mask)
    actual = oc.attention(q.tensor(), k.tensor(), v.tensor(), mask=mask, causal=causal, scale=scale)
    assert_rounds(actual, scipy.special.softmax(scores, -1) @ wide(v), q, sensitivity)


@given(x=operands(min_dims=1), largest=st.booleans(), data=st.data())
def test_top_k_gives_the_best_first_and_the_lower_index_among_equals(x, largest, data):
    axis = data.draw(one_axis(x.ndim))
    k = data.draw(st.integers(0, x.shape[axis]))
    indices = np.take(stable_order(x.values, axis, largest), np.arange(k), axis)
    best = oc.top_k(x.tensor(), k, axis=axis, largest=largest)
    assert_matches(best.indices, indices)
    assert_matches(best.values, np.take_along_axis(x.values, indices, axis))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("length, k", [(64, 1), (1003, 1), (1003, 5), (4096, 37)])
def test_top_k_of_a_long_axis_keeps_that_order(largest, length, k):
    random = np.random.default_rng(length)
    odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]
    shares = random.dirichlet([0.1] * len(odd), 40)
    x = np.array([random.choice(odd, length, p=p) for p in shares] + [random.random(length)]).T
    for values in (x, x > 0, random.integers(0, 300, x.shape, "int16")):
        indices = stable_order(values, 0, largest)[:k]
        assert_matches(oc.top_k(values, k, axis=0, largest=largest).indices, indices)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@few
@given(x=operands(ONE_OF_EACH_SIZE, min_dims=1, max_dims=3, empty=False), data=st.data())
def test_pad_agrees(mode, x, data):
    pair = st.tuples(st.integers(0, 9), st.integers(0, 9))
    widths = data.draw(st.tuples(*[pair] * x.ndim) | pair | st.integers(0, 3))
    options = {"constant_values": 7} if mode == "constant" else {}
    expected = np.pad(x.values, widths, mode, **options)
    assert_matches(oc.pad(x.tensor(), widths, mode=mode, **options), expected)


@given(x=operands(ONE_OF_EACH_SIZE, min_dims=1), computed=st.booleans(), data=st.data())
def test_a_slice_is_read_and_written_at_a_run_time_offset(x, computed, data):
    axis = data.draw(one_axis(x.ndim))
    start = data.draw(st.integers(0, x.shape[axis]))
    size = data.draw(st.integers(0, x.shape[axis] - start))
    place = (slice(None),) * (axis % x.ndim) + (slice(start, start + size),)
    tensor, offset = x.tensor(), oc.asarray(start - 1, dtype=oc.int32) + 1 if computed else start
    assert_matches(oc.dynamic_slice(tensor, offset, size, axis=axis), x.values[place])

    values = data.draw(operands([x.values.dtype.name], x.values[place].shape))
    expected = x.values.copy()
    expected[place] = values.values
    assert_matches(oc.dynamic_update_slice(tensor, values.tensor(), offset, axis=axis), expected)
    assert_matches(tensor, x.values)


def check_scatter(function, x, place, add, data):
    """`function` of x and the values gives what NumPy makes of x[place], and leaves x alone."""
    shape = data.draw(shapes_within(x.values[place].shape))
    values = data.draw(operands([x.values.dtype.name], shape))
    expected, tensor = x.values.copy(), x.tensor()
    if add:
        np.add.at(expected, place, np.broadcast_to(values.values, x.values[place].shape))
    else:  # With repeated indices, NumPy's own assignment promises no order.
        targets = np.arange(x.values.size).reshape(x.shape)[place]
        for target, value in np.broadcast(targets, values.values):
            expected.flat[target] = value
    assert_matches(function(tensor, values.tensor()), expected)
    assert_matches(tensor, x.values)


@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
@given(x=operands(min_dims=1, max_dims=3, empty=False), data=st.data())
def test_a_scatter_applies_its_values_in_order(name, x, data):
    axis = data.draw(one_axis(x.ndim))
    indices = data.draw(indices_into(x.shape[axis], data.draw(shapes(max_dims=2))))
    place = (slice(None),) * (axis % x.ndim) + (indices.values,)

    def scatter(tensor, values):
        return getattr(oc, name)(tensor, indices.tensor(), values, axis=axis)

    check_scatter(scatter, x, place, name == "scatter_add", data)


@given(x=operands(min_dims=1, max_dims=3, empty=False), add=st.booleans(), data=st.data())
def test_scatter_along_axis_applies_its_values_in_order(x, add, data):
    axis, shape = data.draw(one_axis(x.ndim)), list(x.shape)
    shape[axis] = data.draw(st.sampled_from([3, 0, 1, 17]))
    indices = data.draw(indices_into(x.shape[axis], shape))
    place = list(np.indices(shape, sparse=True))
    place[axis] = indices.values

    def scatter(tensor, values):
        return oc.scatter_along_axis(tensor, indices.tensor(), values, axis=axis, add=add)

    check_scatter(scatter, x, tuple(place), add, data)


@pytest.mark.parametrize(("count", "row"), [(LARGE, ()), (5003, (67,)), (3, (100_003,))])
def test_a_large_scatter_keeps_its_order(count, row):
    x = random_values("float32", (min(count - 1, 1001), *row))
    indices = np.random.default_rng(0).integers(0, len(x), count)
    values = random_values("float32", (count, *row), seed=1)
    added, put = x.copy(), x.copy()
    np.add.at(added, indices, values)
    targets, from_the_end = np.unique(indices[::-1], return_index=True)
    put[targets] = values[::-1][from_the_end]
    assert_matches(oc.scatter_add(oc.asarray(x), indices, values), added)
    assert_matches(oc.scatter(oc.asarray(x), indices, values), put)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(301, 7, 41), (3, 5, 3001), (2, 4, 3, 1031), (9001, 5)], ids=str)
def test_a_scatter_keeps_its_order_however_threads_share_it(shape, dtype):
    x = random_values(dtype, shape)
    indices = np.random.default_rng(0).integers(0, shape[1], 13)
    values = random_values(dtype, (shape[0], 13, *shape[2:]), seed=1)
    added = x.copy()
    np.add.at(added, (slice(None), indices), values)
    assert np.array_equal(oc.scatter_add(oc.asarray(x), indices, values, axis=1), added)


WRONG_CALLS = {
    "a softmax axis out of range": (IndexError, lambda x: oc.softmax(x, axis=2)),
    "a weight of another size": (ValueError, lambda x: oc.layer_norm(x, oc.ones(2))),
    "a query of one dimension": (ValueError, lambda x: oc.attention(x[0], x, x)),
    "keys of another width": (ValueError, lambda x: oc.attention(x, x.T, x)),
    "too many of the best": (ValueError, lambda x: oc.top_k(x, 4)),
    "a negative width": (ValueError, lambda x: oc.pad(x, -1)),
    "a real width": (TypeError, lambda x: oc.pad(x, 1.5)),
    "an unknown mode": (ValueError, lambda x: oc.pad(x, 1, mode="mirror")),
    "no edge to repeat": (ValueError, lambda x: oc.pad(x[:0], 1, mode="edge")),
    "a real start": (TypeError, lambda x: oc.dynamic_slice(x, 0.5, 1)),
    "several starts": (ValueError, lambda x: oc.dynamic_slice(x, oc.arange(2), 1)),
    "a slice past the end": (IndexError, lambda x: oc.dynamic_slice(x, oc.asarray(1), 2).numpy()),
    "an update past the end": (IndexError, lambda x: oc.dynamic_update_slice(x, x, 1).numpy()),
    "values of another shape": (ValueError, lambda x: oc.scatter(x, oc.arange(2), x.T)),
    "an index out of range": (IndexError, lambda x: oc.scatter_add(x, [0, -3], x).numpy()),
}


@pytest.mark.parametrize("fault", WRONG_CALLS)
def test_a_wrong_call_raises(fault):
    error, call = WRONG_CALLS[fault]
    with pytest.raises(error):
        call(oc.ones((2, 3)))
