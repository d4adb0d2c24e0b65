"""Tensors from other data, and in other dtypes."""

from typing import Any, Literal

import numpy as np

from . import _core
from ._cluster import as_device
from ._core import Device, Tensor
from ._dtypes import as_dtype
from ._errors import DTypeError, InvalidArgumentError, ScalarOverflowError
from ._types import DTypeLike, TensorLike

_DLPACK_HOST = (1, 0)


def _upload(source: Any, dtype: _core.DType | None, device: Device) -> Tensor:
    if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray):
        on_host = source.__dlpack_device__()[0] == _DLPACK_HOST[0]
        capsule = source.__dlpack__() if on_host else source.__dlpack__(dl_device=_DLPACK_HOST)
        return _core._upload(capsule, device, False)

    # Python's numbers go straight to their dtype, so that one that doesn't fit is an error.
    is_plain = isinstance(source, int | float | list | tuple | range)
    direct = is_plain and dtype is not None and dtype is not _core.bfloat16
    source = memoryview(source) if isinstance(source, bytes) else source
    array = np.asarray(source, dtype=str(dtype) if direct else None)
    if array.dtype.hasobject and all(isinstance(each, int) for each in array.flat):
        raise ScalarOverflowError("an integer is out of range for every integer dtype")
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise DTypeError(f"opchain has no dtype for elements that NumPy reads as {array.dtype}")
    is_bfloat16 = as_dtype(array.dtype) is _core.bfloat16
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    return _core._upload(array.view("uint16") if is_bfloat16 else array, device, is_bfloat16)


def asarray(
    obj: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: Device | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor from a number, nested sequences, a buffer, or an array of any library.

    Data from this process has been copied when the call returns. A tensor is returned as it is,
    unless `dtype`, `device` or `copy` asks for another.
    """
    if isinstance(obj, Tensor):
        if _core._is_number(obj):
            return astype(obj, dtype or obj.dtype)
        result = obj if dtype is None else astype(obj, dtype, copy=False)
        result = result if device is None else result.to_device(as_device(device))
        if copy is False and result is not obj:
            raise InvalidArgumentError("asarray: another dtype or device needs a copy")
        return _core.positive(obj) if copy and result is obj else result
    if copy is False:
        raise InvalidArgumentError("asarray: a tensor is on a worker, so it needs a copy")
    wanted = None if dtype is None else as_dtype(dtype)
    result = _upload(obj, wanted, as_device(device))
    return result if wanted is None else astype(result, wanted, copy=False)


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> Tensor:
    """A copy of an array of any library that speaks DLPack."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"a {type(x).__name__} has no __dlpack__")
    if copy is False and not isinstance(x, Tensor):
        raise BufferError("from_dlpack: a tensor is on a worker, so it needs a copy")
    return asarray(x, device=device, copy=copy)


def astype(
    x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: Device | None = None
) -> Tensor:
    """The values in another dtype. Integers wrap, and floats saturate when they become integers."""
    result = x if not copy and x.dtype is as_dtype(dtype) else _core._convert(x, as_dtype(dtype))
    return result if device is None else result.to_device(as_device(device))


def pickled(x: Tensor) -> tuple[Any, ...]:
    """A pickle holds the values. It is loaded onto the default device."""
    readable = astype(x, _core.float32) if x.dtype is _core.bfloat16 else x
    return asarray, (readable.numpy(), x.dtype.name)


def real(x: TensorLike, /) -> Tensor:
    """x itself, as all values are real."""
    return asarray(x)


def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Each vector, repeated along the other axes of a grid. With "xy" the first two axes swap."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f'meshgrid: the indexing is "xy" or "ij", not {indexing!r}')
    return list(_core._grid(arrays, indexing == "xy"))
