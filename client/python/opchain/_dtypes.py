"""Questions about dtypes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._core import DType, Tensor
from ._errors import DTypeError, InvalidArgumentError
from ._types import DTypeLike

_SIGNED = (_core.int8, _core.int16, _core.int32, _core.int64)
_UNSIGNED = (_core.uint8, _core.uint16, _core.uint32, _core.uint64)
_FLOATS = (_core.float16, _core.bfloat16, _core.float32, _core.float64)
BY_NAME = {dtype.name: dtype for dtype in (_core._bool, *_SIGNED, *_UNSIGNED, *_FLOATS)}
_KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (_core._bool,),
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _SIGNED + _UNSIGNED,
    "real floating": _FLOATS,
    "complex floating": (),
    "numeric": _SIGNED + _UNSIGNED + _FLOATS,
}


# NumPy takes microseconds to say a dtype's name.
_BY_ALIAS: dict[Any, DType] = {
    np.dtype(name): dtype for name, dtype in BY_NAME.items() if dtype is not _core.bfloat16
} | BY_NAME


def as_dtype(given: Any) -> DType:
    if isinstance(given, DType):
        return given
    if not isinstance(given, str | type | np.dtype):
        raise DTypeError(f"{given!r} is not a dtype")
    if given in _BY_ALIAS:
        return _BY_ALIAS[given]
    try:
        name = np.dtype(given).name
    except TypeError:
        name = repr(given)
    if name not in BY_NAME:
        raise DTypeError(f"opchain has no dtype {name}")
    return BY_NAME[name]


def _dtype_of(given: Any) -> DType:
    return as_dtype(given.dtype if isinstance(given, Tensor | np.ndarray | np.generic) else given)


def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is of a kind, such as "integral", or is one of some dtypes."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise InvalidArgumentError(f"{kind!r} is not a kind; the kinds are {', '.join(_KINDS)}")
    return as_dtype(dtype) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | float) -> DType:
    """The dtype that an op on these would have. A Python number counts only by its kind."""
    numbers = {type(each) for each in arrays_and_dtypes} & {bool, int, float}
    dtypes = [_dtype_of(each) for each in arrays_and_dtypes if type(each) not in numbers]
    if not dtypes:
        raise InvalidArgumentError("result_type needs a tensor or a dtype")
    dtype = _core._promote(dtypes)
    if float in numbers and dtype not in _FLOATS:
        return _core.float64
    return _core.int64 if int in numbers and dtype is _core._bool else dtype


def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether promotion can lead from the one dtype to the other."""
    return _core._promote([_dtype_of(from_), to]) is as_dtype(to)


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Tensor | DTypeLike, /) -> FloatInfo:
    """The limits of a float dtype."""
    dtype = _dtype_of(type)
    if dtype not in _FLOATS:
        raise DTypeError(f"finfo needs a float, not {dtype}")
    bits = 8 * dtype.itemsize
    fraction_bits = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}[dtype.name]
    top_exponent = 2 ** (bits - fraction_bits - 2) - 1
    eps = 2.0**-fraction_bits
    largest = (2 - eps) * 2.0**top_exponent
    return FloatInfo(bits, eps, largest, -largest, 2.0 ** (1 - top_exponent), dtype)


def iinfo(type: Tensor | DTypeLike, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if not isdtype(dtype, "integral"):
        raise DTypeError(f"iinfo needs an integer, not {dtype}")
    limits = np.iinfo(dtype.name)
    return IntegerInfo(limits.bits, limits.max, limits.min, dtype)
