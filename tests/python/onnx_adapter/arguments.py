"""ONNX's ways to name dtypes and axes."""

import onnx

import opchain as oc


def dtype_of(code):
    return getattr(oc, onnx.helper.tensor_dtype_to_np_dtype(code).name)


def listed(values):
    """Axes or sizes as a list. They are attributes in old opsets, and inputs in new ones."""
    return values.reshape(-1).tolist() if isinstance(values, oc.Tensor) else values


def along(vector, axis, ndim):
    """A view of a vector that broadcasts along one axis of `ndim`. A scalar works too."""
    return vector.reshape(-1, *[1] * (ndim - 1 - axis % ndim))


def at(axis, index):
    """The subscript that applies `index` to one axis."""
    if axis < 0:
        return (..., index, *[slice(None)] * (-1 - axis))
    return (*[slice(None)] * axis, index)
