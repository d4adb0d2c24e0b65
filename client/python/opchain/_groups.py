"""What `Group` and `Rank` need of Python: their functions and records."""

import functools
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from . import _core
from ._composite import Function, explain
from ._errors import DTypeError, InvalidArgumentError, OutOfRangeError
from ._types import NDArray

R = TypeVar("R")

_SHARED = (int, float, str, type(None), np.number, np.bool_)


class CollectiveRecord(NamedTuple):
    """A collective, send or recv as one rank saw it."""

    name: str
    engine: str
    bytes: int
    """Of this rank's inputs or outputs, whichever are larger."""
    waiting: float
    """The seconds until all ranks had joined."""
    running: float
    """The seconds from then on."""
    failed: bool


class GroupFunction(Generic[R]):
    """What `Group.function` returns. A call is one op on each rank, and gives a list of results.

    `f(rank, ...)` is traced for each rank, on that rank's device. Each argument of a call is a list
    or a tuple with one entry for each rank, except that every rank gets a number, a string, None or
    a static parameter.
    """

    def __init__(self, group: _core.Group, f: Callable[..., R], static: Iterable[str] = ()) -> None:
        functools.update_wrapper(self, f, updated=())
        names = [static] if isinstance(static, str) else list(static)
        functions = [Function(MethodType(f, rank), names) for rank in group]
        self._group = group
        self._first = functions[0]
        self._ranks = tuple((each._traceable, each._traces) for each in functions)

    def _by_rank(self, key: int | str, argument: object) -> Sequence[object]:
        first, size = self._first, len(self._ranks)
        if key in first._static_positions or key in first._static or isinstance(argument, _SHARED):
            return (argument,) * size
        # A named tuple is one rank's tree, whatever its length.
        if type(argument) is not list and type(argument) is not tuple:
            raise DTypeError(
                f"{first._name}: argument {key!r} is a {type(argument).__name__}, and must be a "
                "list with one entry for each rank; see Group.shard, Group.replicate and static="
            )
        if len(argument) != size:
            raise InvalidArgumentError(
                f"{first._name}: argument {key!r} needs one entry for each of {size} ranks, "
                f"not {len(argument)}"
            )
        return argument

    def __call__(self, *args: Any, **kwargs: Any) -> list[R]:
        first = self._first
        columns = [self._by_rank(position, each) for position, each in enumerate(args)]
        given: list[Any] = list(zip(*columns, strict=True)) if args else [()] * len(self._ranks)
        if kwargs or first._static:
            named = {name: self._by_rank(name, each) for name, each in kwargs.items()}
            given = [
                first._pack(own, {name: column[rank] for name, column in named.items()})
                for rank, own in enumerate(given)
            ]
        try:
            return _core._call_on_ranks(self._group, first._name, self._ranks, given)
        except TypeError as error:
            explain(error)
            raise


def pieces(x: Any, count: int, axis: int) -> list[NDArray]:
    """Views of an array of this process, divided as `Group.shard` divides a tensor."""
    array = np.asarray(x)
    if not -array.ndim <= axis < array.ndim:
        raise OutOfRangeError(f"shard: an array of shape {array.shape} has no axis {axis}")
    return np.array_split(array, count, axis)
