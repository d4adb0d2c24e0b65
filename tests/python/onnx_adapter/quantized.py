"""Operators on 8-bit integers that stand for (value - zero point) * scale."""

import opchain as oc

from .arguments import along
from .windows import conv


def _centered(x, zero_point):
    return x.astype(oc.int32) if zero_point is None else x.astype(oc.int32) - zero_point


def _saturated(x, zero_point):
    limits = oc.iinfo(zero_point)
    return oc.clip(oc.round(x) + zero_point, limits.min, limits.max).astype(zero_point.dtype)


def quantize(x, scale, zero_point, axis=1):
    return _saturated(x / along(scale, axis, x.ndim), along(zero_point, axis, x.ndim))


def dequantize(x, scale, zero_point, axis=1):
    centered = _centered(x, along(zero_point, axis, x.ndim))
    return centered.astype(scale.dtype) * along(scale, axis, x.ndim)


def dynamic_quantize(x):
    low, high = oc.minimum(oc.min(x), 0), oc.maximum(oc.max(x), 0)
    scale = (high - low) / 255
    zero_point = _saturated(-low / scale, oc.zeros((), dtype=oc.uint8))
    return _saturated(x / scale, zero_point), scale, zero_point


def _integer(product):
    def operator(a, b, a_zero=None, b_zero=None, **attributes):
        return product(_centered(a, a_zero), _centered(b, b_zero), **attributes)

    return operator


def _requantized(product):
    def operator(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point, **attributes):
        exact = _integer(product)(a, b, a_zero, b_zero, **attributes)
        return _saturated(exact * (a_scale * b_scale / scale), zero_point)

    return operator


OPERATORS = {
    "ConvInteger": _integer(conv),
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "MatMulInteger": _integer(oc.matmul),
    "QLinearConv": _requantized(conv),
    "QLinearMatMul": _requantized(oc.matmul),
    "QuantizeLinear": quantize,
}
