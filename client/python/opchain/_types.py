"""What the package's functions take and give."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy.typing as npt

from . import _core

TensorLike: TypeAlias = _core.Tensor | npt.ArrayLike
DTypeLike: TypeAlias = _core.DType | npt.DTypeLike
NDArray: TypeAlias = npt.NDArray[Any]
PathLike: TypeAlias = str | os.PathLike[Any]
Saved: TypeAlias = _core.Tensor | Mapping[str, _core.Tensor]
