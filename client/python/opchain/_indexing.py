"""An index array that is in this process, so that it can be checked before any op is issued."""

from typing import Any

import numpy as np

from ._errors import OutOfRangeError


def examine(item: Any) -> tuple[Any, int, int]:
    """The array, with its least and greatest index, or twice its count if it is a mask."""
    array = np.asarray(item)
    if array.size == 0 and not isinstance(item, np.ndarray):
        array = array.astype("int64")
    if array.dtype.kind == "b":
        count = int(np.count_nonzero(array))
        return array, count, count
    if array.dtype.kind not in "iu":
        what = f"{type(item).__name__} of {array.dtype}" if array.ndim else type(item).__name__
        raise OutOfRangeError(f"an index is integers, bools, a slice, None or ..., not a {what}")
    if array.size == 0:
        return array, 0, -1
    return array, min(int(array.min()), 2**63 - 1), min(int(array.max()), 2**63 - 1)
