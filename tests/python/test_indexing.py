"""x[key] and x[key] = values, against NumPy and array-api-strict."""

import math

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")
many = settings(max_examples=max(300, settings().max_examples))

DTYPES = ["bool", "uint8", "int16", "int64", "float16", "float32", "float64"]
shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
full_shapes = hnp.array_shapes(min_dims=1, max_dims=4, max_side=4)
LAYOUTS = {
    "dense": lambda xp, a: xp.asarray(a.copy()),
    "transposed": lambda xp, a: xp.asarray(a.T.copy()).T,
    "reversed": lambda xp, a: xp.flip(xp.asarray(np.flip(a).copy())),
    "stepped": lambda xp, a: xp.asarray(np.stack([a, a], axis=-1))[..., 1],
}


def numbered(shape, dtype="int64", start=0):
    values = np.arange(start, start + math.prod(shape))
    return np.asarray(values % 3 == 0 if dtype == "bool" else values).astype(dtype).reshape(shape)


def assert_same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), np.asarray(expected), strict=True)


def draw_pair(data, shape):
    """The same values for opchain and for NumPy, in some layout."""
    values = numbered(shape, data.draw(st.sampled_from(DTYPES)))
    return LAYOUTS[data.draw(st.sampled_from(sorted(LAYOUTS)))](oc, values), values


def basic_keys(shape):
    return hnp.basic_indices(shape, allow_newaxis=True)


@st.composite
def mixed_keys(draw, shape):
    """Keys with at least one array or mask. Their arrays broadcast, and are within range."""
    common = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    count = common[-1] if common else 1
    key, axis, elided = [], 0, False
    kinds = ["array", "array", "mask", "slice", "slice", "int", "new", "ellipsis", "flag"]
    while axis < len(shape) and not (key and draw(st.integers(0, 5)) == 5):
        kind, extent = draw(st.sampled_from(kinds)), shape[axis]
        positions = st.integers(-extent, extent - 1)
        if kind == "array":
            own = tuple(draw(st.sampled_from([n, 1])) for n in common[draw(st.integers(0, 2)) :])
            dtype = draw(st.sampled_from(["int64", "int8", "int32", "uint8", "uint64"]))
            elements = st.integers(0, extent - 1) if dtype[0] == "u" else positions
            key.append(draw(hnp.arrays(dtype, own, elements=elements)))
            axis += 1
        elif kind == "mask":
            mask = np.zeros(shape[axis : axis + draw(st.integers(1, 2))], bool)
            order = draw(st.permutations(range(mask.size)))
            mask.flat[order[: count if count <= mask.size else 1]] = True
            key.append(mask)
            axis += mask.ndim
        elif kind in ("slice", "int"):
            key.append(draw(st.slices(extent) if kind == "slice" else positions))
            axis += 1
        elif kind == "ellipsis" and not elided:
            key.append(...)
            axis, elided = draw(st.integers(axis, len(shape))), True
        else:
            key.append(np.asarray(count > 0) if kind == "flag" else None)
    if elided:
        key += [slice(None)] * (len(shape) - axis)
    if not any(isinstance(item, np.ndarray) for item in key):
        key.insert(draw(st.integers(0, len(key))), np.asarray(draw(st.booleans())))
    return tuple(key)


def respelled(data, key):
    """The key with each array as a NumPy array, a tensor or a list."""

    def spell(item):
        if not isinstance(item, np.ndarray):
            return item
        form = data.draw(st.sampled_from(["tensor", "numpy", "list"]))
        if form == "list" and item.size and (item.ndim or item.dtype == bool):
            return item.tolist()
        return oc.asarray(item) if form == "tensor" else item

    return tuple(map(spell, key)) if isinstance(key, tuple) else spell(key)


def check_write(data, x, a, key):
    """Writes a scalar, or values of any dtype that broadcast to the selection."""
    target = np.shape(a[key])
    if data.draw(st.integers(0, 3)) == 0:
        values = theirs = data.draw(st.sampled_from([True, 99, 99.75]))
    else:
        kept = target[data.draw(st.integers(0, len(target))) :]
        shape = tuple(data.draw(st.sampled_from([n, 1])) for n in kept)
        dtype = data.draw(st.sampled_from([a.dtype, "int32"]))
        values = numbered(shape, dtype, start=100)
        theirs = respelled(data, values) if values.size < 100 else oc.asarray(values)
    a[key] = values
    x[respelled(data, key)] = theirs
    assert_same(x, a)


@many
@given(st.data(), shapes)
def test_basic_keys_read_as_in_numpy(data, shape):
    x, a = draw_pair(data, shape)
    key = data.draw(basic_keys(shape))
    assert x[key].shape == np.shape(a[key])
    assert_same(x[key], a[key])


@many
@given(st.data(), shapes)
def test_basic_keys_write_as_in_numpy(data, shape):
    check_write(data, *draw_pair(data, shape), data.draw(basic_keys(shape)))


@many
@given(st.data(), full_shapes)
def test_mixed_keys_read_as_in_numpy(data, shape):
    x, a = draw_pair(data, shape)
    key = data.draw(mixed_keys(shape))
    assert_same(x[respelled(data, key)], a[key])


@many
@given(st.data(), full_shapes)
def test_mixed_keys_write_as_in_numpy(data, shape):
    check_write(data, *draw_pair(data, shape), data.draw(mixed_keys(shape)))


@many
@given(st.data(), shapes)
def test_a_mask_of_leading_axes_reads_and_writes_as_in_numpy(data, shape):
    x, a = draw_pair(data, shape)
    mask = data.draw(hnp.arrays(bool, shape[: data.draw(st.integers(0, len(shape)))]))
    assert_same(x[respelled(data, mask)], a[mask])
    check_write(data, x, a, mask)


@given(st.data(), full_shapes)
def test_an_update_through_repeated_indices_counts_once(data, shape):
    a = numbered(shape)
    x, key = oc.asarray(a), data.draw(mixed_keys(shape))
    a[key] += 1000
    x[respelled(data, key)] += 1000
    assert_same(x, a)


@given(st.data(), full_shapes)
def test_the_keys_of_the_standard_work_as_in_array_api_strict(data, shape):
    a = numbered(shape)
    x, reference = oc.asarray(a), strict.asarray(a.copy())
    arrays = data.draw(hnp.integer_array_indices(shape))
    expected = reference[tuple(map(strict.asarray, arrays))]
    assert_same(x[tuple(map(oc.asarray, arrays))], np.from_dlpack(expected))

    mask = data.draw(hnp.arrays(bool, shape))
    key = (*(data.draw(st.integers(-n, n - 1) | st.slices(n)) for n in shape[:-1]), ...)
    for ours, theirs, value in [(oc.asarray(mask), strict.asarray(mask), -1), (key, key, -2)]:
        assert_same(x[ours], np.from_dlpack(reference[theirs]))
        x[ours] = reference[theirs] = value
        assert_same(x, np.from_dlpack(reference))


s = np.s_
ODD_KEYS = [
    *([], [[]], ((),), range(0), range(2), ((0, 1), (1, 2)), np.int8(-1), np.array(1)),
    *(True, False, np.True_, s[True, 0], s[0, :, False], s[True, True], s[..., True, [0]]),
    *(s[[0], :, [1]], s[0, :, [1, 2]], s[:, [0], ..., [1]], s[:, [0], None, [1]]),
    *(s[-(10**30) : 10**30], s[:: 10**30], s[:: -(10**30)], s[np.int64(1) :], s[:, [0, 0, 0]]),
]


@pytest.mark.parametrize("key", ODD_KEYS, ids=str)
def test_odd_keys_read_and_write_as_in_numpy(key):
    a = numbered((2, 3, 4))
    x = oc.asarray(a)
    assert_same(x[key], a[key])
    x[key] = a[key] = numbered(a[key].shape, start=100)
    assert_same(x, a)


def test_a_tensor_can_bound_a_slice():
    assert oc.arange(5)[oc.asarray(1) : oc.asarray(3)].tolist() == [1, 2]


def test_a_result_whose_shape_depends_on_data_can_be_indexed_and_written():
    x = oc.arange(10)
    odd = x[x % 2 == 1]
    odd[odd > 4] = 0
    odd[-1] = 7
    assert odd[::-1].tolist() == [7, 0, 0, 3, 1]
    assert x.tolist() == list(range(10))


WRONG_KEYS = {
    IndexError: [
        *(2, -3, 10**30, s[0, 0, 0], s[..., ...], 1.0, "a", b"a", 1j, {}, [0.5], [0, None]),
        *(np.array([0.0]), [True] * 3, np.ones((2, 2), bool), s[[0, 1], [0, 1, 2]]),
        *([2], [-3], s[:, np.array([0, 3])], s[5, [0]]),
    ],
    TypeError: [s[1.0:], s[:"a"]],
    ValueError: [s[::0], [[0], [0, 1]]],
}


@pytest.mark.parametrize(
    ("error", "key"), [(error, key) for error, keys in WRONG_KEYS.items() for key in keys], ids=str
)
def test_a_wrong_key_raises_at_once_as_in_numpy_and_changes_nothing(error, key):
    for x in (numbered((2, 3)), oc.asarray(numbered((2, 3)))):
        with pytest.raises(error):
            x[key]
        with pytest.raises(error):
            x[key] = 9
        assert x.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("error", "key", "values"),
    [
        (ValueError, 0, [1, 2]),
        (ValueError, 0, [[1, 2, 3]] * 2),
        (ValueError, [0, 1], [1, 2]),
        (ValueError, [True, False], [1, 2]),
        (ValueError, s[:, [0, 1]], [1, 2, 3]),
        (ValueError, 0, math.nan),
        (OverflowError, 0, math.inf),
        (OverflowError, 0, 300),
        (OverflowError, [0], 300),
        (OverflowError, 0, [300, 1, 2]),
        (TypeError, 0, None),
    ],
    ids=str,
)
def test_wrong_values_raise_at_once_as_in_numpy_and_change_nothing(error, key, values):
    for x in (numbered((2, 3), "int8"), oc.asarray(numbered((2, 3), "int8"))):
        with pytest.raises(error):
            x[key] = values
        assert x.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_list_goes_straight_to_the_dtype_of_its_target():
    x = oc.zeros(2, oc.uint64)
    x[:] = [2**63 + 1, 1]
    assert x.tolist() == [2**63 + 1, 1]


@pytest.mark.parametrize("key", [0, [0], [True, False]], ids=str)
def test_values_may_have_extra_leading_axes_of_one(key):
    x = oc.zeros((2, 3), oc.int64)
    x[key] = oc.asarray([[[[1, 2, 3]]]])
    assert x.tolist() == [[1, 2, 3], [0, 0, 0]]


@pytest.mark.parametrize("position", [3, -4, 2**62])
def test_a_tensor_index_out_of_range_fails_the_result(position):
    x, index = oc.arange(3), oc.asarray([0, position])
    with pytest.raises(IndexError, match=str(position)):
        x[index].numpy()
    assert x.tolist() == [0, 1, 2]
    x[index] = 9
    with pytest.raises(IndexError, match=str(position)):
        x.numpy()
