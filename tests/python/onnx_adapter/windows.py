"""Convolutions and pooling, from one strided view for each position in the kernel."""

import itertools
import math

import opchain as oc

from .arguments import listed


def _halves(total, auto_pad):
    less, more = total // 2, total - total // 2
    return (more, less) if auto_pad == "SAME_LOWER" else (less, more)


def _pairs(pads, rank):
    return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank


def _taps(kernel_shape, counts, strides, dilations):
    """For each position in the kernel, the subscript of the elements that it meets."""
    for position in itertools.product(*map(range, kernel_shape)):
        axes = zip(position, counts, strides, dilations, strict=True)
        yield (..., *(slice(i * d, i * d + (n - 1) * s + 1, s) for i, n, s, d in axes))


def _windows(
    x, fill, kernel_shape, strides=None, dilations=None, pads=None, auto_pad=None, ceil_mode=0
):
    """Shaped (batch, channel, position in the kernel, *position in the output)."""
    rank = len(kernel_shape)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    widths, counts = [(0, 0), (0, 0)], []
    for axis, (before, after) in enumerate(_pairs(pads, rank)):
        size, stride = x.shape[2 + axis], strides[axis]
        span = (kernel_shape[axis] - 1) * dilations[axis] + 1
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            before, after = _halves(max(0, (size - 1) // stride * stride + span - size), auto_pad)
        if ceil_mode:
            after += -(before + size + after - span) % stride
        widths.append((before, after))
        counts.append((before + size + after - span) // stride + 1)
    x = oc.pad(x, widths, constant_values=fill)
    return oc.stack([x[tap] for tap in _taps(kernel_shape, counts, strides, dilations)], axis=2)


def conv(x, w, kernel_shape=None, **geometry):
    windows = _windows(x, 0, w.shape[2:], **geometry)
    return oc.moveaxis(oc.tensordot(w.reshape(*w.shape[:2], -1), windows, ((1, 2), (1, 2))), 0, 1)


def conv_transpose(
    x,
    w,
    kernel_shape=None,
    strides=None,
    dilations=None,
    pads=None,
    auto_pad=None,
    output_padding=None,
    output_shape=None,
):
    sizes, kernel_shape, rank = x.shape[2:], w.shape[2:], x.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    axes = zip(sizes, strides, kernel_shape, dilations, output_padding or [0] * rank, strict=True)
    full = [(n - 1) * s + (k - 1) * d + 1 + extra for n, s, k, d, extra in axes]
    if auto_pad and not output_shape:
        output_shape = [n * s for n, s in zip(sizes, strides, strict=True)]
    crops = _pairs(pads, rank)
    if output_shape:
        # An output that is larger than the full one grows at its end.
        full = list(map(max, full, output_shape))
        side = auto_pad or "SAME_LOWER"
        crops = [_halves(n - wanted, side) for n, wanted in zip(full, output_shape, strict=True)]

    result = oc.zeros((len(x), w.shape[1], *full), dtype=x.dtype)
    matrices = oc.unstack(w.reshape(*w.shape[:2], -1), axis=2)
    for tap, matrix in zip(_taps(kernel_shape, sizes, strides, dilations), matrices, strict=True):
        result[tap] += oc.moveaxis(oc.moveaxis(x, 1, -1) @ matrix, -1, 1)
    return result[..., *(slice(before, -after or None) for before, after in crops)]


def average_pool(x, count_include_pad=0, **geometry):
    counts = oc.sum(_windows(oc.ones_like(x[:1, :1]), count_include_pad, **geometry), axis=2)
    return oc.sum(_windows(x, 0, **geometry), axis=2) / counts


def max_pool(x, *, storage_order=0, output_count, **geometry):
    lowest = oc.iinfo(x).min if oc.isdtype(x.dtype, "integral") else -oc.inf
    windows = _windows(x, lowest, **geometry)
    if output_count == 1:
        return oc.max(windows, axis=2)
    offsets = oc.arange(x.size).reshape(x.mT.shape if storage_order else x.shape)
    offsets = _windows(offsets.mT if storage_order else offsets, -1, **geometry)
    best = oc.argmax(windows, axis=2, keepdims=True)
    return [oc.take_along_axis(each, best, axis=2)[:, :, 0] for each in (windows, offsets)]


def max_unpool(x, indices, output_shape=None, *, kernel_shape, strides):
    axes = zip(x.shape[2:], strides, kernel_shape, strict=True)
    shape = (*x.shape[:2], *((n - 1) * s + k for n, s, k in axes))
    result = oc.scatter(oc.zeros(math.prod(shape), dtype=x.dtype), indices, x).reshape(shape)
    wanted = listed(output_shape) or shape
    return oc.pad(result, [(0, m - n) for m, n in zip(wanted, shape, strict=True)])


def _global(reduce):
    return lambda x: reduce(x, axis=tuple(range(2, x.ndim)), keepdims=True)


OPERATORS = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "GlobalAveragePool": _global(oc.mean),
    "GlobalMaxPool": _global(oc.max),
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
}
