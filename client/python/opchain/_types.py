"""What the package's functions accept."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy.typing as npt

from . import _core

TensorLike: TypeAlias = _core.Tensor | npt.ArrayLike
DTypeLike: TypeAlias = _core.DType | npt.DTypeLike
PathLike: TypeAlias = str | os.PathLike[Any]
Saved: TypeAlias = _core.Tensor | Mapping[str, _core.Tensor]
