"""Operators that pick, place, order or count elements."""

import itertools
import math

import opchain as oc

from .arguments import along, at


def gather_nd(x, indices, batch_dims=0):
    batches = [along(oc.arange(x.shape[i]), i, indices.ndim - 1) for i in range(batch_dims)]
    return x[*batches, *oc.unstack(indices, axis=-1)]


def scatter_elements(x, indices, updates, axis=0, reduction="none"):
    add = {"none": False, "add": True}[reduction]
    return oc.scatter_along_axis(x, indices, updates, axis=axis, add=add)


def scatter_nd(x, indices, updates, reduction="none"):
    depth = indices.shape[-1]
    strides = oc.asarray([math.prod(x.shape[i + 1 : depth]) for i in range(depth)])
    rows, result = oc.vecdot(indices, strides), x.reshape(-1, *x.shape[depth:]).copy()
    if reduction == "mul":
        for row, update in zip(rows, updates, strict=True):
            result[row] *= update
    else:
        result = {"none": oc.scatter, "add": oc.scatter_add}[reduction](result, rows, updates)
    return result.reshape(x.shape)


def compress(x, condition, axis=None):
    return oc.take(x.reshape(-1) if axis is None else x, oc.nonzero(condition)[0], axis=axis)


def one_hot(indices, depth, values, axis=-1):
    depth = int(depth.item())
    indices = oc.expand_dims(indices.astype(oc.int64), axis=axis)
    indices = oc.where(indices < 0, indices + depth, indices)
    return oc.where(indices == along(oc.arange(depth), axis, indices.ndim), values[1], values[0])


def reverse_sequence(x, lengths, batch_axis=1, time_axis=0):
    time = along(oc.arange(x.shape[time_axis]), time_axis, x.ndim)
    lengths = along(lengths, batch_axis, x.ndim)
    return oc.take_along_axis(x, oc.where(time < lengths, lengths - 1 - time, time), axis=time_axis)


def top_k(x, k, axis=-1, largest=1, sorted=1):
    return oc.top_k(x, k.item(), axis, largest=bool(largest))


def unique(x, axis=None, sorted=1):
    if axis is None:
        x, axis = x.reshape(-1), 0
    # Ranking the slices by one more element at a time ranks them lexicographically.
    count = x.shape[axis]
    ranks = oc.zeros(count, dtype=oc.int64)
    for column in oc.moveaxis(x, axis, 0).reshape(count, -1).T:
        keys = ranks * count + oc.unique_inverse(column).inverse_indices
        _, firsts, ranks, counts = oc.unique_all(keys)
    if not sorted:
        order = oc.argsort(firsts)
        firsts, ranks, counts = firsts[order], oc.argsort(order)[ranks], counts[order]
    return oc.take(x, firsts, axis=axis), firsts, ranks, counts


def _overlaps(boxes, center_point_box):
    """Intersection over union, for each pair."""
    a, b = boxes[:, :2], boxes[:, 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (oc.minimum(a, b), oc.maximum(a, b))
    areas = oc.prod(high - low, axis=-1)
    sides = oc.minimum(high[:, None], high) - oc.maximum(low[:, None], low)
    shared = oc.prod(oc.relu(sides), axis=-1)
    return shared / (areas[:, None] + areas - shared)


def non_max_suppression(boxes, scores, limit, iou_threshold, score_threshold, center_point_box=0):
    selected = []
    for batch, label in itertools.product(*map(range, scores.shape[:2])):
        apart = _overlaps(boxes[batch], center_point_box) <= iou_threshold
        remaining = scores[batch, label] > score_threshold
        for _ in range(limit.item()):
            if not oc.any(remaining):
                break
            best = oc.argmax(oc.where(remaining, scores[batch, label], -oc.inf))
            selected.append(oc.stack([oc.asarray(batch), oc.asarray(label), best]))
            remaining &= apart[best]
            remaining[best] = False
    return oc.stack(selected)


def count_ngrams(
    x,
    *,
    min_gram_length,
    max_gram_length,
    max_skip_count,
    mode,
    ngram_counts,
    ngram_indexes,
    pool_int64s,
):
    assert mode == "TF"
    result = oc.zeros((*x.shape[:-1], max(ngram_indexes) + 1), dtype=oc.float32)
    columns = iter(ngram_indexes)
    for n, (begin, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = oc.asarray(pool_int64s[begin:end], dtype=oc.int64).reshape(-1, n)
        places = oc.asarray(list(itertools.islice(columns, len(grams))), dtype=oc.int64)
        if not min_gram_length <= n <= max_gram_length:
            continue
        for step in range(1, max_skip_count + 2 if n > 1 else 2):
            starts = oc.arange(x.shape[-1] - (n - 1) * step)
            found = x[at(-1, starts[:, None, None] + step * oc.arange(n))]
            result[..., places] += oc.sum(
                oc.all(found == grams, axis=-1), axis=-2, dtype=oc.float32
            )
    return result


OPERATORS = {
    "Compress": compress,
    "Gather": lambda x, indices, axis=0: oc.take(x, indices, axis=axis),
    "GatherElements": lambda x, indices, axis=0: oc.take_along_axis(x, indices, axis=axis),
    "GatherND": gather_nd,
    "NonMaxSuppression": non_max_suppression,
    "NonZero": lambda x: oc.stack(oc.nonzero(x)),
    "OneHot": one_hot,
    "ReverseSequence": reverse_sequence,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TfIdfVectorizer": count_ngrams,
    "TopK": top_k,
    "Unique": unique,
}
