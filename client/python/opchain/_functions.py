"""The functions whose arguments or results have a form of their own in Python."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from . import _core
from ._core import Tensor
from ._creation import asarray
from ._errors import InvalidArgumentError
from ._types import TensorLike

# In the order of opchain::PadMode.
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct elements with their first positions, and as the two functions below."""
    return UniqueAll(*_core._distinct(x, inverse=True, counts=True))


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    return UniqueCounts(*_core._distinct(x, inverse=False, counts=True))


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct elements, and where each element of x is among them."""
    return UniqueInverse(*_core._distinct(x, inverse=True, counts=False))


def top_k(x: TensorLike, k: int, /, axis: int = -1, *, largest: bool = True) -> TopK:
    """The k best elements along an axis, the best first. Among equals, the lower index is."""
    return TopK(*_core._best(x, k, axis, largest))


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along an axis."""
    return tuple(_core.moveaxis(x, axis, 0))


def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """Read-only views of all, in the shape that they broadcast to."""
    home = next((each.device for each in arrays if isinstance(each, Tensor)), None)
    tensors = [each if isinstance(each, Tensor) else asarray(each, device=home) for each in arrays]
    try:
        shape = np.broadcast_shapes(*(each.shape for each in tensors))
    except ValueError as error:
        raise InvalidArgumentError(f"broadcast_arrays: {error}") from None
    return [each if each.shape == shape else _core.broadcast_to(each, shape) for each in tensors]


def pad(
    x: TensorLike,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    /,
    mode: PadMode = "constant",
    *,
    constant_values: float = 0,
) -> Tensor:
    """As numpy.pad: `pad_width` is one width, one (before, after), or such a pair for each axis."""
    x = asarray(x)
    modes = get_args(PadMode)
    if mode not in modes:
        raise InvalidArgumentError(f"pad: the mode is one of {', '.join(modes)}, not {mode!r}")
    try:
        widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist() if x.ndim else []
    except ValueError:
        raise InvalidArgumentError(f"pad: {pad_width} are no widths for shape {x.shape}") from None
    return _core._padded(x, widths, modes.index(mode), constant_values)
