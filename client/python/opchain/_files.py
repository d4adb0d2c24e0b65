"""Files: .npy holds one tensor, and .safetensors any number by name."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, overload

from . import _core
from ._cluster import as_device
from ._core import Device, DType, Future, Tensor
from ._errors import DTypeError
from ._types import PathLike, Saved


class TensorInfo(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


def _load(
    path: PathLike, device: Device, remote: bool, names: str | Sequence[str] | None, index: object
) -> Any:
    if isinstance(names, str) or (names is None and not os.fsdecode(path).endswith(".safetensors")):
        return _core._load_one(path, device, remote, names or "", index)
    if index is ... and (names is None or names):
        return _core._load_many(path, device, remote, names or ())
    if names is None:
        names = list(device.load_header(path) if remote else load_header(path))
    return {name: _core._load_one(path, device, remote, name, index) for name in names}


@overload
def load(
    path: PathLike, names: str, *, index: object = ..., device: Device | None = None
) -> Tensor: ...
@overload
def load(
    path: PathLike,
    names: Sequence[str] | None = None,
    *,
    index: object = ...,
    device: Device | None = None,
) -> Any: ...
def load(
    path: PathLike,
    names: str | Sequence[str] | None = None,
    *,
    index: object = ...,
    device: Device | None = None,
) -> Any:
    """Reads a file on this machine: a tensor from .npy, and a dict of them from .safetensors.

    `names` chooses among a safetensors file's tensors, and one name gives that tensor itself. With
    a basic `index`, such as `numpy.s_[100:200]`, only that part of each is read.
    """
    return _load(path, as_device(device), False, names, index)


def load_on_worker(
    device: Device, path: PathLike, names: str | Sequence[str] | None = None, *, index: object = ...
) -> Any:
    return _load(path, device, True, names, index)


def load_header(path: PathLike) -> dict[str, TensorInfo]:
    """The dtype and shape of each tensor in a file. The one of an .npy file is called ""."""
    return _core._read_header(path)


def start_saving(worker: Device | None, path: PathLike, tensors: Saved) -> Future[None]:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"save takes the path first, not a {type(path).__name__}")
    return _core._write(worker, path, tensors if isinstance(tensors, Mapping) else {"": tensors})


def save_on_worker(device: Device, path: PathLike, tensors: Saved) -> None:
    start_saving(device, path, tensors).result()


def save_async(path: PathLike, tensors: Saved) -> Future[None]:
    """As `save`, without waiting. Files are written in the order of the calls."""
    return start_saving(None, path, tensors)


def save(path: PathLike, tensors: Saved) -> None:
    """Writes a tensor to .npy, or a dict of them to .safetensors, on this machine.

    A complete, synced file replaces the old one, or the old one stays.
    """
    save_async(path, tensors).result()
