"""A tensor as text. It fetches only the elements that it shows."""

import math
import sys

import numpy as np

from . import _core
from ._core import Tensor
from ._errors import Error

_PREFIX = "Tensor("
# Of many axes, even the edges are too many to show.
_MOST_ELEMENTS = 10_000


def _edges(extent: int, count: int) -> list[int]:
    """A long axis keeps its ends, and one element between them for NumPy to leave out."""
    return [*range(count + 1), *range(-count, 0)] if extent > 2 * count else [*range(extent)]


def _elements(x: Tensor) -> str:
    options = np.get_printoptions()
    shortened = x.size > options["threshold"]
    if shortened:
        edges = [_edges(extent, options["edgeitems"]) for extent in x.shape]
        if math.prod(map(len, edges)) > _MOST_ELEMENTS:
            return "..."
        x = x[np.ix_(*edges)]
    if x.dtype is _core.bfloat16:
        x = _core._convert(x, _core.float32)
    threshold = 0 if shortened else sys.maxsize
    return np.array2string(x.numpy(), separator=", ", prefix=_PREFIX, threshold=threshold)


def represent(x: Tensor) -> str:
    if _core._is_traced(x):
        return f"{_PREFIX}<traced>, shape={x.shape}, dtype={x.dtype})"
    try:
        return f"{_PREFIX}{_elements(x)}, shape={x.shape}, dtype={x.dtype}, device={x.device})"
    except Error as error:
        return f"{_PREFIX}<failed: {error}>, device={x.device})"


def formatted(x: Tensor, specification: str) -> str:
    """One number formats as that number, so that f"{loss:.3f}" works."""
    is_number = specification or (x.ndim == 0 and not _core._is_traced(x))
    return format(x.item(), specification) if is_number else represent(x)
