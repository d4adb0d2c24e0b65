"""Functions that rearrange or pick elements, and products, against NumPy and array-api-strict."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import (
    DTYPES,
    LARGE,
    ONE_OF_EACH_SIZE,
    Operand,
    agree,
    indices_into,
    one_axis,
    operands,
    random_values,
    shapes,
    shapes_within,
    some_axes,
)

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")


def moved(**limits):
    return operands(ONE_OF_EACH_SIZE, **limits)


def whole(x):
    """Small integers, whose sums of products are exact in any order."""
    return Operand(np.sign(x.values.astype("float32")).astype(x.values.dtype), x.layout)


@given(x=moved(), data=st.data())
def test_reshape_agrees(x, data):
    extents = data.draw(st.permutations(x.shape))
    cut = data.draw(st.integers(0, x.ndim))
    merged = data.draw(st.sampled_from([math.prod(extents[cut:]), -1]))
    agree("reshape", x, (*extents[:cut], merged), copy=data.draw(st.sampled_from([None, True])))


@given(x=moved(), data=st.data())
def test_permute_dims_agrees(x, data):
    agree("permute_dims", x, tuple(data.draw(st.permutations(range(x.ndim)))))


@given(x=moved())
def test_the_transposes_agree(x):
    agree("matrix_transpose", x)
    agree(operator.attrgetter("mT"), x)
    agree(operator.attrgetter("T"), x)


@given(x=moved(min_dims=1), data=st.data())
def test_moveaxis_agrees(x, data):
    count = data.draw(st.integers(0, x.ndim))
    places = st.permutations(range(-x.ndim, 0)).map(lambda axes: tuple(axes[:count]))
    agree("moveaxis", x, data.draw(places), data.draw(places))
    agree("moveaxis", x, data.draw(one_axis(x.ndim)), data.draw(one_axis(x.ndim)))


@given(shape=shapes(), data=st.data())
def test_broadcasting_agrees(shape, data):
    parts = shapes_within(shape).flatmap(lambda within: moved(shape=within))
    agree("broadcast_to", data.draw(parts), shape)
    arrays = data.draw(st.lists(parts, max_size=3))
    agree("broadcast_arrays", *arrays, numpy=lambda *x: list(np.broadcast_arrays(*x)))


@given(x=moved(), data=st.data())
def test_expand_dims_and_squeeze_agree(x, data):
    agree("expand_dims", x, axis=data.draw(one_axis(x.ndim + 2)))
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    agree("squeeze", x, axis=tuple(ones[data.draw(st.integers(0, len(ones))) :]))
    if x.ndim:
        agree("squeeze", x, axis=data.draw(one_axis(x.ndim)))


@given(x=moved(), data=st.data())
def test_flip_agrees(x, data):
    agree("flip", x, axis=data.draw(some_axes(x.ndim)))


@given(x=moved(min_dims=1), data=st.data())
def test_unstack_agrees(x, data):
    agree("unstack", x, axis=data.draw(one_axis(x.ndim)))


@given(shape=shapes(min_dims=1), data=st.data())
def test_concat_agrees(shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    parts = [
        data.draw(operands(shape=(*shape[:axis], extent, *shape[axis + 1 :])))
        for extent in data.draw(st.lists(st.sampled_from([2, 0, 1, 17]), min_size=1, max_size=2))
    ]
    agree("concat", parts, axis=data.draw(st.sampled_from([axis, axis - len(shape), None])))


@given(shape=shapes(max_dims=3), dtype=st.sampled_from(DTYPES), data=st.data())
def test_stack_agrees(shape, dtype, data):
    layers = data.draw(st.lists(operands([dtype, "bool"], shape), min_size=1, max_size=4))
    agree("stack", tuple(layers), axis=data.draw(one_axis(len(shape) + 1)))


@given(x=moved(min_dims=1), data=st.data())
def test_roll_agrees(x, data):
    axes, shift = data.draw(some_axes(x.ndim)), st.integers(-300, 300)
    if isinstance(axes, tuple):
        shift |= st.tuples(*[shift] * len(axes))
    agree("roll", x, data.draw(shift), axis=axes)


@given(x=moved(max_dims=3), counts=st.lists(st.integers(0, 3), max_size=4).map(tuple))
def test_tile_agrees(x, counts):
    agree("tile", x, counts)


@given(x=moved(), count=st.integers(0, 3), data=st.data())
def test_repeat_agrees_for_one_count_and_for_many(x, count, data):
    axis = data.draw(st.none() | one_axis(x.ndim)) if x.ndim else None
    agree("repeat", x, count, axis=axis)
    length = data.draw(st.sampled_from([x.values.size if axis is None else x.shape[axis], 1]))
    counts = data.draw(operands(["int64", "uint8", "int32"], (length,), special=False))
    agree("repeat", x, Operand(abs(counts.values), counts.layout), axis=axis)


@given(x=moved(min_dims=1, empty=False), data=st.data())
def test_take_agrees(x, data):
    axis = data.draw(one_axis(x.ndim))
    indices = data.draw(indices_into(x.shape[axis], data.draw(shapes(max_dims=2))))
    agree(
        "take", x, indices, axis=data.draw(st.sampled_from([axis, None])) if x.ndim == 1 else axis
    )


@given(x=moved(min_dims=1, empty=False), length=st.sampled_from([3, 0, 1, 17]), data=st.data())
def test_take_along_axis_agrees(x, length, data):
    axis = data.draw(one_axis(x.ndim))
    shape = [data.draw(st.sampled_from([extent, 1])) for extent in x.shape]
    shape[axis] = length
    agree("take_along_axis", x, data.draw(indices_into(x.shape[axis], shape)), axis=axis)


@given(batch=shapes(max_dims=2), data=st.data())
def test_matmul_agrees(batch, data):
    rows, inner, columns = (data.draw(st.sampled_from([3, 1, 0, 17])) for _ in range(3))
    left = data.draw(st.sampled_from([(*data.draw(shapes_within(batch)), rows, inner), (inner,)]))
    right = data.draw(st.sampled_from([(*batch, inner, columns), (inner, columns), (inner,)]))
    a, b = (whole(data.draw(operands(shape=shape, special=False))) for shape in (left, right))
    agree("matmul", a, b, signed_zeros=False)
    agree(operator.matmul, a, b, signed_zeros=False)


def test_matmul_is_reflected_for_a_numpy_array():
    left, right = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    assert (left @ oc.asarray(right)).tolist() == (left @ right).tolist()


@given(shape=shapes(min_dims=1, max_dims=3), data=st.data())
def test_vecdot_agrees(shape, data):
    axis = data.draw(st.integers(-len(shape), -1))
    other = [data.draw(st.sampled_from([extent, 1])) for extent in shape]
    other[axis] = shape[axis]
    other = tuple(other[data.draw(st.integers(0, len(shape) + axis)) :])
    a, b = (whole(data.draw(operands(shape=each, special=False))) for each in (shape, other))
    agree("vecdot", a, b, axis=axis, signed_zeros=False)


@given(shape=shapes(max_dims=3), rest=shapes(max_dims=1), data=st.data())
def test_tensordot_agrees_for_a_count_and_for_pairs(shape, rest, data):
    count = data.draw(st.integers(0, len(shape)))
    summed = data.draw(st.permutations(range(len(shape))))[:count]
    a = whole(data.draw(operands(shape=shape, special=False)))
    for other, axes in [
        ((*shape[len(shape) - count :], *rest), count),
        ((*rest, *(shape[axis] for axis in summed)), (summed, list(range(-count, 0)))),
    ]:
        b = whole(data.draw(operands([a.values.dtype.name, "float64"], other, special=False)))
        agree("tensordot", a, b, axes=axes, signed_zeros=False)


def test_large_tensors_are_rearranged_to_their_end():
    x = Operand(random_values("float32", (601, 503)), "transposed")
    indices = np.random.default_rng(0).integers(-503, 503, (601, 499))
    agree("reshape", x, (-1,))
    agree("concat", [x, x], axis=1)
    agree("roll", x, (5, -7), axis=(0, 1))
    agree("take", x, Operand(indices[0]), axis=0)
    agree("take_along_axis", x, Operand(indices), axis=1)
    agree("repeat", Operand(np.arange(LARGE)), Operand(abs(random_values("int8", LARGE)) // 3))


WRONG_CALLS = {
    "another size": (ValueError, lambda x: oc.reshape(x, (4, 2))),
    "two unknown extents": (ValueError, lambda x: oc.reshape(x, (-1, -1))),
    "a reshape that must copy": (ValueError, lambda x: oc.reshape(x.T, (6,), copy=False)),
    "an axis twice": (ValueError, lambda x: oc.permute_dims(x, (0, 0))),
    "an axis out of range": (IndexError, lambda x: oc.flip(x, axis=2)),
    "an axis to unstack out of range": (IndexError, lambda x: oc.unstack(x, axis=2)),
    "a smaller shape": (ValueError, lambda x: oc.broadcast_to(x, (3,))),
    "shapes that don't broadcast": (ValueError, lambda x: oc.broadcast_arrays(x, x.T)),
    "nothing to join": (ValueError, lambda x: oc.concat([])),
    "nothing to stack": (ValueError, lambda x: oc.stack([])),
    "parts that differ": (ValueError, lambda x: oc.concat([x, x.T])),
    "layers that differ": (ValueError, lambda x: oc.stack([x, x[:1]])),
    "too many shifts": (ValueError, lambda x: oc.roll(x, (1, 2, 3), axis=(0, 1))),
    "a negative count": (ValueError, lambda x: oc.repeat(x, -1)),
    "a negative count among many": (ValueError, lambda x: oc.repeat(x, [1, -1], axis=0).numpy()),
    "real counts": (TypeError, lambda x: oc.repeat(x, oc.ones(2), axis=0)),
    "a negative repetition": (ValueError, lambda x: oc.tile(x, (-1,))),
    "real indices": (TypeError, lambda x: oc.take(x, oc.ones(1), axis=0)),
    "an index out of range": (IndexError, lambda x: oc.take(x, oc.asarray([2]), axis=0).numpy()),
    "indices of another rank": (ValueError, lambda x: oc.take_along_axis(x, oc.arange(1))),
    "inner sizes that differ": (ValueError, lambda x: x @ x),
    "a product of scalars": (ValueError, lambda x: oc.matmul(x[0, 0], x)),
    "a summed axis that broadcasts": (ValueError, lambda x: oc.vecdot(x, x[:, :1])),
    "summed sizes that differ": (ValueError, lambda x: oc.tensordot(x, x, axes=1)),
}


@pytest.mark.parametrize("fault", WRONG_CALLS)
def test_a_wrong_call_raises(fault):
    error, call = WRONG_CALLS[fault]
    with pytest.raises(error):
        call(oc.ones((2, 3)))
