"""Reductions, scans along an axis, and matrix products."""

import math

import opchain as oc

from .arguments import along, at, listed


def _reduction(reduce, before=oc.positive, after=oc.positive):
    def operator(x, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = listed(axes) or None
        if axes is None and noop_with_empty_axes:
            return x
        return after(reduce(before(x), axis=axes, keepdims=bool(keepdims))).astype(x.dtype)

    return operator


def _position(find):
    def operator(x, axis=0, keepdims=1, select_last_index=0):
        if select_last_index:
            return x.shape[axis] - 1 - operator(oc.flip(x, axis=axis), axis, keepdims)
        return find(x, axis=axis, keepdims=bool(keepdims))

    return operator


def hardmax(x, axis=-1):
    positions = along(oc.arange(x.shape[axis]), axis, x.ndim)
    return (positions == oc.argmax(x, axis=axis, keepdims=True)).astype(x.dtype)


def cumulative_sum(x, axis, exclusive=0, reverse=0):
    axis = int(axis)
    if reverse:
        return oc.flip(cumulative_sum(oc.flip(x, axis=axis), axis, exclusive), axis=axis)
    sums = oc.cumulative_sum(x, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
    return sums[at(axis, slice(x.shape[axis]))]


def gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    product = alpha * ((a.T if transA else a) @ (b.T if transB else b))
    return product if c is None else product + beta * c


def determinant(x):
    """By cofactors along the first row, which suits only small matrices."""
    size = x.shape[-1]
    if size == 1:
        return x[..., 0, 0]
    minors = (oc.concat([x[..., 1:, :j], x[..., 1:, j + 1 :]], axis=-1) for j in range(size))
    return sum((-1) ** j * x[..., 0, j] * determinant(minor) for j, minor in enumerate(minors))


def einsum(*operands, equation):
    """Gives each letter a trailing axis, multiplies, and sums the axes that the result lacks."""
    left, _, kept = equation.replace(" ", "").replace("...", "").partition("->")
    terms = left.split(",")
    summed = sorted(set(left) - set(kept) - {","})
    letters = [*kept, *summed]

    def spread(x, term):
        # Index tensors that broadcast also take the diagonal where a letter repeats.
        sizes = zip(term, x.shape[-len(term) :], strict=True)
        index = [oc.arange(n).reshape([n if c == d else 1 for d in letters]) for c, n in sizes]
        return x[..., *index]

    product = math.prod(map(spread, operands, terms))
    return oc.sum(product, axis=tuple(range(-len(summed), 0)))


OPERATORS = {
    "ArgMax": _position(oc.argmax),
    "ArgMin": _position(oc.argmin),
    "CumSum": cumulative_sum,
    "Det": determinant,
    "Einsum": einsum,
    "Gemm": gemm,
    "Hardmax": hardmax,
    "LogSoftmax": oc.log_softmax,
    "MatMul": oc.matmul,
    "ReduceL1": _reduction(oc.sum, before=oc.abs),
    "ReduceL2": _reduction(oc.sum, before=oc.square, after=oc.sqrt),
    "ReduceLogSum": _reduction(oc.sum, after=oc.log),
    "ReduceLogSumExp": _reduction(oc.logsumexp),
    "ReduceMax": _reduction(oc.max),
    "ReduceMean": _reduction(oc.mean),
    "ReduceMin": _reduction(oc.min),
    "ReduceProd": _reduction(oc.prod),
    "ReduceSum": _reduction(oc.sum),
    "ReduceSumSquare": _reduction(oc.sum, before=oc.square),
    "Softmax": oc.softmax,
}
