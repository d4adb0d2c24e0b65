"""Operators that make tensors, or rearrange their elements."""

import itertools
import math

import opchain as oc

from .arguments import at, dtype_of, listed


def constant_of_shape(shape, value=None):
    fill = oc.zeros((), dtype=oc.float32) if value is None else value.reshape(())
    return oc.broadcast_to(fill, listed(shape))


def eye_like(x, dtype=None, k=0):
    return oc.eye(*x.shape, k=k, dtype=dtype_of(dtype) if dtype else x.dtype)


def range_(start, limit, delta):
    return oc.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def reshape(x, shape, allowzero=0):
    """Without `allowzero`, a zero stands for the size that the axis has."""
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(listed(shape))])


def unsqueeze(x, axes):
    axes = listed(axes)
    ndim = x.ndim + len(axes)
    for axis in sorted(axis % ndim for axis in axes):
        x = oc.expand_dims(x, axis=axis)
    return x


def slice_(x, starts, ends, axes=None, steps=None):
    starts, ends = listed(starts), listed(ends)
    axes, steps = listed(axes) or range(len(starts)), listed(steps) or [1] * len(starts)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        x = x[at(axis, slice(*bounds))]
    return x


def split(x, sizes=None, *, axis=0, output_count):
    sizes = listed(sizes) or [x.shape[axis] // output_count] * output_count
    edges = itertools.accumulate(sizes, initial=0)
    return [x[at(axis, slice(*bounds))] for bounds in itertools.pairwise(edges)]


def pad(x, pads, value=None, mode="constant"):
    pads = listed(pads)
    widths = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
    return oc.pad(x, widths, mode, constant_values=0 if value is None else value.item())


def depth_to_space(x, blocksize, mode="DCR"):
    n, _, height, width = x.shape
    if mode == "DCR":
        x = oc.moveaxis(x.reshape(n, blocksize, blocksize, -1, height, width), (1, 2), (3, 5))
    else:
        x = oc.moveaxis(x.reshape(n, -1, blocksize, blocksize, height, width), (2, 3), (3, 5))
    return x.reshape(n, -1, height * blocksize, width * blocksize)


def space_to_depth(x, blocksize):
    n, channels = x.shape[:2]
    height, width = (size // blocksize for size in x.shape[2:])
    x = x.reshape(n, channels, height, blocksize, width, blocksize)
    return oc.moveaxis(x, (3, 5), (1, 2)).reshape(n, -1, height, width)


def trilu(x, k=None, upper=1):
    return (oc.triu if upper else oc.tril)(x, k=0 if k is None else int(k))


OPERATORS = {
    "Concat": lambda *parts, axis: oc.concat(parts, axis=axis),
    "Constant": lambda value=None, value_int=None: (
        oc.asarray(value_int) if value is None else value
    ),
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace": depth_to_space,
    "Expand": lambda x, shape: oc.broadcast_arrays(x, oc.empty(listed(shape)))[0],
    "EyeLike": eye_like,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Pad": pad,
    "Range": range_,
    "Reshape": reshape,
    "Shape": lambda x, start=0, end=None: oc.asarray(x.shape[start:end], dtype=oc.int64),
    "Size": lambda x: oc.asarray(x.size),
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": lambda x, axes: oc.squeeze(x, listed(axes)),
    "Tile": lambda x, repeats: oc.tile(x, listed(repeats)),
    "Transpose": lambda x, perm=None: oc.permute_dims(x, perm) if perm else x.T,
    "Trilu": trilu,
    "Unsqueeze": unsqueeze,
}
