"""Composite ops, and the control flow that can be in them."""

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from . import _core
from ._errors import InvalidArgumentError
from ._types import TensorLike

P = ParamSpec("P")
R = TypeVar("R")

_STATIC_HINT = (
    "An int or a float that is given to an opchain.function is traced as a tensor. Where its value "
    "must be known, as for a shape or an axis, name its parameter in static=."
)


def explain(error: TypeError) -> None:
    """For one that a traced function has raised."""
    if "incompatible function arguments" in str(error):
        error.add_note(_STATIC_HINT)


def _exactly(value: object) -> object:
    """Tells apart what Python holds equal: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), tuple(map(_exactly, value))
    return type(value), value.hex() if isinstance(value, float) else value


class _Static:
    """Keeps an argument whole, so that it is a part of the signature."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.key = _exactly(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)


def _with_statics_unwrapped(f: Callable[..., R]) -> Callable[..., R]:
    def plain(argument: object) -> object:
        return argument.value if isinstance(argument, _Static) else argument

    return lambda *args, **kwargs: f(
        *map(plain, args), **{name: plain(each) for name, each in kwargs.items()}
    )


class Function(Generic[P, R]):
    """What `function` returns."""

    def __init__(self, f: Callable[P, R], static: Iterable[str] = ()) -> None:
        functools.update_wrapper(self, f, updated=())
        self._plain = f
        self._name: str = getattr(f, "__name__", "function")
        self._traces: dict[object, object] = {}
        self._traces_by_instance: dict[int, dict[object, object]] = {}
        self._static = {static} if isinstance(static, str) else set(static)
        self._traceable = _with_statics_unwrapped(f) if self._static else f
        parameters = inspect.signature(f).parameters if self._static else {}
        single = {
            n for n, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        if unknown := self._static - single:
            raise InvalidArgumentError(f"function: {self._name} has no parameter {min(unknown)!r}")
        self._static_positions = {
            position
            for position, (name, parameter) in enumerate(parameters.items())
            if name in self._static and parameter.kind is not parameter.KEYWORD_ONLY
        }

    def _pack(self, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        if self._static:
            positions, names = self._static_positions, self._static
            args = tuple(_Static(a) if n in positions else a for n, a in enumerate(args))
            kwargs = {name: _Static(a) if name in names else a for name, a in kwargs.items()}
        return [args, kwargs] if kwargs else args

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if _core._tracing():
            return self._plain(*args, **kwargs)
        given = self._pack(args, kwargs) if kwargs or self._static else args
        try:
            result: R = _core._call(self._traceable, self._name, self._traces, given)
        except TypeError as error:
            explain(error)
            raise
        return result

    def graph(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """The graph that this call would run, as text."""
        return _core._listing(self._traceable, self._name, self._traces, self._pack(args, kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """An instance that is a container is an argument. Any other has traces that go with it."""
        if instance is None:
            return self
        if dataclasses.is_dataclass(instance) or not hasattr(instance, "__weakref__"):
            return MethodType(self, instance)
        if id(instance) not in self._traces_by_instance:
            weakref.finalize(instance, self._traces_by_instance.pop, id(instance), None)
        bound: Function[P, R] = object.__new__(Function)
        vars(bound).update(vars(self))
        bound._plain = MethodType(self._plain, instance)
        bound._traceable = MethodType(self._traceable, instance)
        bound._static_positions = {position - 1 for position in self._static_positions}
        bound._traces = self._traces_by_instance.setdefault(id(instance), {})
        return bound


@overload
def function(f: Callable[P, R], /, *, static: Iterable[str] = ()) -> Function[P, R]: ...
@overload
def function(*, static: Iterable[str]) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def function(f: Callable[P, R] | None = None, /, *, static: Iterable[str] = ()) -> Any:
    """Makes each call of `f` one op, which the worker has fused and planned.

    `f` itself runs once for each signature: the arguments' structure, dtypes, shapes and device.
    An int or a float is traced as a tensor is, so its value can change from call to call but can't
    be read. The parameters named in `static`, and all other objects, are a part of the signature.
    """
    return functools.partial(Function, static=static) if f is None else Function(f, static)


def cond(
    condition: TensorLike, if_true: Callable[..., R], if_false: Callable[..., R], /, *operands: Any
) -> R:
    """`if_true(*operands) if condition else if_false(*operands)`, decided on the worker.

    Both branches are traced, and must give the same structure, dtypes and shapes.
    """
    if isinstance(condition, bool):
        return (if_true if condition else if_false)(*operands)
    return cast(R, _core._cond(condition, lambda: if_true(*operands), lambda: if_false(*operands)))


def while_loop(condition: Callable[[R], TensorLike], body: Callable[[R], R], state: R, /) -> R:
    """`while condition(state): state = body(state)`, on the worker. It returns the last state.

    The state keeps its structure, dtypes and shapes. The body works on a copy of the first one.
    """
    return cast(R, _core._while_loop(condition, body, state))
