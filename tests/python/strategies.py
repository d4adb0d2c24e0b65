"""Operands for Hypothesis, and the comparison of a call with NumPy and array-api-strict."""

import functools
import warnings
from dataclasses import dataclass

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opchain as oc

strict.set_array_api_strict_flags(api_version="2024.12")

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
FLOATS = ["float32", "float64", "float16", "bfloat16"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
# For ops that only move elements, and so go by their size.
ONE_OF_EACH_SIZE = ["float32", "int64", "bfloat16", "uint8", "bool"]
LAYOUTS = ["dense", "transposed", "stepped", "reversed", "offset", "broadcast"]
VECTOR_EDGES = [7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 257]
# Enough for several tiles and steps on the worker's pool, and a multiple of no vector.
LARGE = 300_007


def is_float(dtype):
    return str(dtype) in FLOATS


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def special_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        ends = [limits.min, limits.min + 1, limits.max // 2 + 1, limits.max - 1, limits.max]
        small = [-7, -2, -1, 0, 1, 2, 3, limits.bits - 1, limits.bits]
        return np.array(sorted({n for n in ends + small if n >= limits.min}), dtype)
    limits = ml_dtypes.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.smallest_normal, limits.max]
    positive = [0, 0.5, 1, 1.5, 2, 2.5, 3, 0.1, 100, np.inf, *map(float, ends)]
    return cast([*positive, *(-float(each) for each in positive), np.nan], dtype)


def random_values(dtype, shape, seed=0, special=False):
    """Small numbers with many ties among the integers; if `special`, a quarter are special."""
    rng = np.random.default_rng(seed)
    if is_float(dtype):
        values = cast(rng.normal(0, 3, shape), dtype)
    else:
        low, high = (0, 2) if dtype == "bool" else (0 if dtype in UNSIGNED else -9, 10)
        values = cast(rng.integers(low, high, shape), dtype)
    if special:
        chosen = rng.random(shape) < 0.25
        values = np.where(chosen, rng.choice(special_values(dtype), shape), values)
    return values


@dataclass
class Operand:
    """Values, and how they lie on the worker. Uploads are dense, so the worker makes the view."""

    values: np.ndarray
    layout: str = "dense"

    def __post_init__(self):
        self.values = np.asarray(self.values)
        if self.layout == "broadcast" and self.values.ndim:
            self.values = np.broadcast_to(self.values[..., :1], self.values.shape).copy()

    @property
    def shape(self):
        return self.values.shape

    @property
    def ndim(self):
        return self.values.ndim

    def tensor(self, device=None):
        values, upload = self.values, functools.partial(oc.asarray, device=device)
        match self.layout if values.ndim else "dense":
            case "transposed":
                return upload(values.T.copy()).T
            case "reversed":
                return oc.flip(upload(np.flip(values).copy()))
            case "broadcast":
                return oc.broadcast_to(upload(values[..., :1].copy()), values.shape)
            case "stepped" | "offset":
                n = values.shape[-1]
                place = slice(1, 2 * n + 1, 2) if self.layout == "stepped" else slice(1, n + 1)
                base = np.ones((*values.shape[:-1], 2 * n + 2), values.dtype)
                base[..., place] = values
                return upload(base)[..., place]
        return upload(values)


@st.composite
def shapes(draw, min_dims=0, max_dims=4, empty=True):
    """Small extents, with at most one of them near a vector's width, or 0."""
    shape = draw(st.lists(st.sampled_from([3, 2, 1, 4]), min_size=min_dims, max_size=max_dims))
    if shape and draw(st.booleans()):
        extents = VECTOR_EDGES + [0] * (4 if empty else 0)
        shape[draw(st.integers(0, len(shape) - 1))] = draw(st.sampled_from(extents))
    return tuple(shape)


@st.composite
def operands(draw, dtypes=DTYPES, shape=None, special=True, **limits):
    shape = draw(shapes(**limits)) if shape is None else shape
    dtype, seed = draw(st.sampled_from(dtypes)), draw(st.integers(0, 2**16))
    values = random_values(dtype, shape, seed, special and draw(st.booleans()))
    return Operand(values, draw(st.sampled_from(LAYOUTS)))


@st.composite
def shapes_within(draw, shape):
    """Shapes that broadcast to `shape`."""
    tail = shape[draw(st.just(0) | st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([extent, extent, 1])) for extent in tail)


@st.composite
def indices_into(draw, extent, shape):
    dtype = draw(st.sampled_from(["int64", "int32", "int16", "uint16", "uint64"]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    values = rng.integers(0 if dtype in UNSIGNED else -extent, extent, shape)
    return Operand(cast(values, dtype), draw(st.sampled_from(LAYOUTS)))


def one_axis(rank):
    return st.integers(-rank, rank - 1)


def some_axes(rank):
    return st.none() | hnp.valid_tuple_axes(rank) | (one_axis(rank) if rank else st.nothing())


def stable_order(values, axis=-1, descending=False):
    """NumPy's argsort, which by itself knows neither `descending` nor the NaN of bfloat16."""
    values = cast(values, "float32") if values.dtype == "bfloat16" else values
    if not descending:
        return np.argsort(values, axis, stable=True)
    backwards = np.argsort(np.flip(values, axis), axis, stable=True)
    return values.shape[axis] - 1 - np.flip(backwards, axis)


def fetched(x):
    if x.dtype is oc.bfloat16:
        return cast(oc.astype(x, oc.float32).numpy(), "bfloat16")
    return x.numpy()


def assert_matches(actual, expected, ulps=0, scale=0, signed_zeros=True):
    """Same dtype, shape and values. Floats may be `ulps` epsilons off, times |expected| + scale."""
    if isinstance(expected, tuple | list):
        assert isinstance(actual, list if isinstance(expected, list) else tuple)
        assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)
        for each, wanted in zip(actual, expected, strict=True):
            assert_matches(each, wanted, ulps, scale, signed_zeros)
        return
    expected = np.asarray(expected)
    assert isinstance(actual, oc.Tensor)
    assert (actual.dtype.name, actual.shape) == (expected.dtype.name, expected.shape)
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual.numpy(), expected, strict=True)
        return
    limits = ml_dtypes.finfo(expected.dtype)
    got, wanted = cast(fetched(actual), "float64"), cast(expected, "float64")
    with np.errstate(all="ignore"):
        room = ulps * float(limits.eps) * (abs(wanted) + scale + float(limits.smallest_normal))
        good = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        good |= np.isfinite(wanted) & (abs(got - wanted) <= room)
    if signed_zeros:
        good &= (got != 0) | (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    assert good.all(), f"got {got[~good]} for {wanted[~good]} at {np.argwhere(~good)[:8].tolist()}"


def _mapped(convert, value):
    if isinstance(value, dict):
        return {key: _mapped(convert, each) for key, each in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_mapped(convert, each) for each in value))
    if isinstance(value, tuple | list):
        return type(value)(_mapped(convert, each) for each in value)
    return convert(value)


def _call(function, on_operand, on_dtype, args, kwargs):
    def convert(value):
        if isinstance(value, oc.DType):
            return on_dtype(value.name)
        return on_operand(value) if isinstance(value, Operand) else value

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*_mapped(convert, args), **_mapped(convert, kwargs))


def _by_numpy(function, args, kwargs):
    """NumPy has no bfloat16: it promotes as float16 does, and is computed as float32."""
    seen = set()

    def standing_in(name):
        def on_dtype(dtype):
            seen.add(dtype)
            return name if dtype == "bfloat16" else dtype

        def on_operand(x):
            return x.values.astype(on_dtype(x.values.dtype.name))

        return _call(function, on_operand, on_dtype, args, kwargs)

    def narrowed(wide, half):
        if isinstance(wide, tuple | list):
            halves = iter(half)
            return _mapped(lambda each: narrowed(each, next(halves)), wide)
        return cast(wide, "bfloat16") if half.dtype == "float16" else wide

    result = standing_in("float32")
    if kwargs.get("dtype") is oc.bfloat16 or ("bfloat16" in seen and "float16" not in seen):
        return narrowed(result, standing_in("float16"))
    return result


def _by_strict(function, args, kwargs):
    """None where the standard doesn't define the call."""

    def on_dtype(name):
        if name.endswith("float16"):
            raise TypeError(name)
        return getattr(strict, name)

    def on_operand(x):
        return strict.asarray(x.values, dtype=on_dtype(x.values.dtype.name))

    try:
        return _mapped(np.from_dlpack, _call(function, on_operand, on_dtype, args, kwargs))
    except (TypeError, ValueError, IndexError, OverflowError, AttributeError):
        return None


def agree(function, *args, numpy=None, ulps=0, scale=0, signed_zeros=True, **kwargs):
    """Checks a call against NumPy, which decides whether it is an error, and array-api-strict.

    `function` is a name in the namespace, or an operator. `numpy` stands in for NumPy's function
    where that has another signature.
    """

    def within(namespace):
        return getattr(namespace, function) if isinstance(function, str) else function

    def remotely():
        return _call(within(oc), Operand.tensor, lambda name: getattr(oc, name), args, kwargs)

    try:
        expected = _by_numpy(numpy or within(np), args, kwargs)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        kinds = (TypeError, OverflowError, IndexError, ValueError)
        with pytest.raises(next(kind for kind in kinds if isinstance(error, kind))):
            _mapped(fetched, remotely())
        return
    actual = remotely()
    assert_matches(actual, expected, ulps, scale, signed_zeros)
    if (standard := _by_strict(within(strict), args, kwargs)) is not None:
        assert_matches(actual, standard, ulps, scale, signed_zeros)
