"""What the Python halves of the benchmarks share, so that each side does the same work."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Samples = dict[str, list[float]]

ELEMENTS = 16
SIZES = (2**10, 2**16, 2**24)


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


def rates(times: list[float]) -> list[float]:
    return [1 / step for step in times]


def microseconds(times: list[float]) -> list[float]:
    return [step * 1e6 for step in times]


def axpby(xp: Any, a: Any, b: Any, c: Any) -> Any:
    return a * b + c * 2


def bias_gelu(xp: Any, a: Any, b: Any, c: Any) -> Any:
    x = a + b
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) * c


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
