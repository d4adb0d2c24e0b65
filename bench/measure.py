"""What the Python halves of the benchmarks share, so that each side does the same work."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Samples = dict[str, list[float]]

ELEMENTS = 16
SIZES = (2**10, 2**16, 2**24)
KIB, MIB = 2**10, 2**20
ALL_REDUCE_BYTES = (KIB, MIB, 64 * MIB)
COLLECTIVE_BYTES = (KIB, MIB, 32 * MIB)


def seconds_per_step(burst: Callable[[int], Any], steps: int, repeats: int = 3) -> list[float]:
    """Times `burst(steps)`, which adds 1 so many times and returns the result, after a warm-up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = burst(steps)
        times.append((time.perf_counter() - start) / steps)
        if float(result[-1]) != steps:
            raise RuntimeError(f"wrong result: {result}")
    return times[1:]


def time_bursts(
    burst: Callable[[int], Any], agree: Callable[[float], float] = float
) -> list[float]:
    """As in measure.h. Ranks that each call this need `agree` to give them all the same time."""

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        burst(steps)
        return agree(time.perf_counter() - start)

    steps = 4
    seconds(steps)
    while (elapsed := seconds(steps)) < 0.02:
        steps *= 4
    steps = max(4, int(steps * 0.1 / elapsed))
    return microseconds([seconds(steps) / steps for _ in range(4)])


def rates(times: list[float]) -> list[float]:
    return [1 / step for step in times]


def microseconds(times: list[float]) -> list[float]:
    return [step * 1e6 for step in times]


def axpby(xp: Any, a: Any, b: Any, c: Any) -> Any:
    return a * b + c * 2


def bias_gelu(xp: Any, a: Any, b: Any, c: Any, curve: str = "tanh") -> Any:
    x = a + b
    return (
        0.5 * x * (1 + getattr(xp, curve)(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) * c
    )


EXPRESSIONS = {"axpby": axpby, "bias-gelu": bias_gelu}


def time_expression(
    expression: Callable[..., Any],
    size: int,
    upload: Callable[[Any], Any],
    evaluate: Callable[..., Any],
    wait: Callable[[Any], Any],
) -> list[float]:
    """Microseconds per evaluation on float32, in bursts that are waited for once."""
    given = np.random.default_rng(0).standard_normal((3, size), "float32")
    operands = [upload(each) for each in given]
    steps = min(max(2**27 // size, 8), 5000)
    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(steps):
            result = evaluate(*operands)
        wait(result)
        times.append((time.perf_counter() - start) / steps)
    np.testing.assert_allclose(np.asarray(result), expression(np, *given), rtol=1e-4, atol=1e-5)
    return microseconds(times[1:])


def time_first_calls(xp: Any, jit: Callable[[Any], Any]) -> list[float]:
    """Milliseconds to the first result of bias-gelu, with another curve in it each time."""
    given = np.random.default_rng(0).uniform(0.1, 0.4, (3, 2**10)).astype("float32")
    operands = [xp.asarray(each) for each in given]
    times = []
    for curve in ("tanh", "sin", "cos", "exp", "log1p", "expm1", "atan"):
        start = time.perf_counter()
        result = np.asarray(jit(functools.partial(bias_gelu, xp, curve=curve))(*operands))
        times.append((time.perf_counter() - start) * 1e3)
        a, b, c = given
        np.testing.assert_allclose(result, bias_gelu(np, a, b, c, curve), rtol=1e-4)
    return times
