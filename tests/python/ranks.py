"""NumPy's version of each collective, and its comparison with a group's."""

import functools

import numpy as np
from strategies import Operand, assert_matches, cast, is_float

COMBINERS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def placed(group, arrays, layout="dense"):
    return [Operand(a, layout).tensor(d) for a, d in zip(arrays, group.devices, strict=True)]


def combined(arrays, op):
    dtype = arrays[0].dtype
    if op != "mean":
        return functools.reduce(COMBINERS[op], arrays)
    mean = sum(cast(each, "float64") for each in arrays) / len(arrays)
    return cast(mean, dtype) if is_float(dtype) else mean


def joined(arrays, axis=0):
    return np.concatenate([np.atleast_1d(each) for each in arrays], axis)


def divided(array, size, axis=0, counts=None):
    return np.split(array, size if counts is None else np.cumsum(counts)[:-1], axis)


def exchanged(arrays, counts=None):
    size = len(arrays)
    sent = [divided(a, size, 0, counts and counts[n]) for n, a in enumerate(arrays)]
    return [joined(column) for column in zip(*sent, strict=True)]


def assert_on_ranks(group, actual, expected, ulps=0):
    """`expected` has an array or None for each rank."""
    assert type(actual) is list
    for device, tensor, array in zip(group.devices, actual, expected, strict=True):
        if array is None:
            assert tensor is None
        else:
            assert tensor.device == device
            assert_matches(tensor, array, ulps, signed_zeros=False)
