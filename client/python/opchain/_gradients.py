"""Reverse-mode differentiation.

Each of these traces its function on every call and runs it as a composite op, so a loop should have
them inside an `opchain.function`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from . import _core
from ._core import Tensor
from ._errors import InvalidArgumentError

P = ParamSpec("P")
R = TypeVar("R")
Pair = tuple[Any, Any]


def _checked(result: object, has_aux: bool) -> object:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InvalidArgumentError("grad: with has_aux, the function must give a pair")
    value = result[0] if has_aux and isinstance(result, tuple | list) else result
    if not isinstance(value, Tensor):
        hint = "; has_aux=True allows a pair" if isinstance(value, tuple | list) else ""
        raise InvalidArgumentError(
            f"grad: the function must give a tensor, not a {type(value).__name__}{hint}"
        )
    return result


def value_and_grad(
    f: Callable[P, Any], /, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[P, Pair]:
    """Makes a function that gives the pair of f's result and its gradient.

    `f` gives one float, or with `has_aux` a pair of that and anything else. The gradient has the
    structure of the positional argument `argnums`, or is a tuple for several.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(f, updated=())
    def both(*args: P.args, **kwargs: P.kwargs) -> Pair:
        chosen = {n % len(args) for n in positions if -len(args) <= n < len(args)}
        if len(chosen) != len(positions):
            raise InvalidArgumentError(
                f"grad: argnums={argnums} must name distinct arguments among {len(args)}"
            )

        def of_primals(primals: tuple[object, ...]) -> object:
            given: Any = list(args)
            for position, primal in zip(positions, primals, strict=True):
                given[position] = primal
            return _checked(f(*given, **kwargs), has_aux)

        primals = tuple(args[position] for position in positions)
        value, gradients = cast(Pair, _core._value_and_grad(of_primals, primals))
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return both


def grad(
    f: Callable[P, Any], /, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[P, Any]:
    """As `value_and_grad`, for the gradient alone, or with `has_aux` for it and the aux."""
    both = value_and_grad(f, argnums, has_aux=has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: P.args, **kwargs: P.kwargs) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(f: Callable[..., R], /, *primals: Any) -> tuple[R, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function from a cotangent of that to the tuple of the primals' ones.

    The function holds what it needs of the forward pass.
    """
    return cast(Pair, _core._vjp(lambda given: f(*given), primals))


def custom_vjp(f: Callable[..., R], backward: Callable[[Any, R, R], Any], /) -> Callable[..., R]:
    """`f`, with `backward(arguments, result, cotangent)` for its gradient.

    That gives a tuple with a cotangent, or None, for each of f's arguments, which are positional.
    """

    @functools.wraps(f, updated=())
    def with_rule(*args: Any) -> R:
        if not _core._tracing():
            return f(*args)
        return cast(R, _core._custom_vjp(lambda given: f(*given), backward, args))

    return with_rule
