"""Times the sweep's cases from Python, on a worker and in this process with NumPy and PyTorch.

usage: sweep.py FOLDER PATTERN

FOLDER gets the operands that sweep.cc is to use.
"""

import functools
import itertools
import json
import math
import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from measure import Samples
from sweep_cases import FLOATS, LARGE, SMALL, Case, all_cases
from sweep_libraries import LIBRARIES, Names

import opchain as oc

RANDOM = ("uniform", "normal", "integers", "permutation")


@functools.lru_cache(2)
def operands(shape: tuple[int, int], real: bool) -> dict[str, Any]:
    random = np.random.default_rng(0)
    if real:
        a, b = random.random((2, *shape), "float32") * 0.8 + 0.1
    else:
        a, b = (random.integers(1, end, shape, "int32") for end in (100, 8))
    return {
        "a": a,
        "b": b,
        "rising": np.sort(a.ravel()[:10_007]),
        "mask": random.integers(0, 2, shape, bool),
        "rows": random.permutation(shape[0]),
        "columns": random.permutation(shape[1]),
        "places": random.integers(0, shape[1], shape),
    }


def prepare(library: str, dtype: str, shape: tuple[int, int], layout: str) -> Names:
    """Empty if the library hasn't that dtype."""
    if (library, dtype) == ("NumPy", "bfloat16"):
        return {}
    names = LIBRARIES[library](dtype)
    given = operands(shape, dtype in FLOATS)
    for name, x in given.items():
        names[name] = names["upload"](x, dtype if name in ("a", "b", "rising") else x.dtype.name)
    if layout == "transposed":
        names["a"] = names["upload"](given["a"].T.copy(), dtype).T
    elif layout == "stepped":
        names["a"] = names["upload"](given["a"].repeat(2, axis=1), dtype)[:, ::2]
    elif layout != "dense":
        names["b"] = names["copy"](names["b"][:1] if layout == "row" else names["b"][:, :1])
    size = math.prod(shape)
    return names | {"n": size, "side": math.isqrt(size), "inner": np.s_[1:-1, 1:-1]}


def microseconds(evaluate: Callable[[], Any], wait: Callable[[], Any], first: float) -> float:
    """The best of three bursts of about 10 ms, or of fewer if `first` says that a call is slow."""
    best, count = first, 1
    for _ in range(4 if first < 0.02 else 2 if first < 0.1 else 1):
        start = time.perf_counter()
        for _ in range(count):
            evaluate()
        wait()
        best = min(best, (time.perf_counter() - start) / count)
        count = min(math.ceil(0.01 / best), 20 * count)
    return best * 1e6


def some_values(result: Any) -> Any:
    """Its shape, and a few thousand of its elements."""
    if isinstance(result, torch.Tensor):
        result = (result.float() if result.dtype == torch.bfloat16 else result).numpy()
    elif isinstance(result, oc.Tensor) and result.dtype == oc.bfloat16:
        result = oc.astype(result, oc.float32)
    x = np.array(result)
    return x.shape, x.flat[:: x.size // 4001 + 1].astype(float)


def time_case(case: Case, libraries: dict[str, Names], cluster: oc.Cluster) -> Samples:
    samples: Samples = {}
    found = []
    timers: dict[str, Callable[[], float]] = {}
    for library, names in libraries.items():
        evaluate = eval(f"lambda: {case.expression}", names)
        wait = cluster.sync if library == "Python" else lambda: None
        try:
            start = time.perf_counter()
            result = evaluate()
            wait()
            first = time.perf_counter() - start
        except (NameError, RuntimeError, NotImplementedError, ValueError, OverflowError):
            if library == "Python":
                raise
            continue
        found.append(some_values(result))
        if library == "Python":
            samples[f"Python total: {case}"] = [float(oc.sum(result, dtype=oc.float64))]
        del result
        if library == "Python":
            # By now its kernels have been compiled, but for fused ones.
            first = microseconds(evaluate, wait, first) / 1e6
        timers[library] = functools.partial(microseconds, evaluate, wait, first)
    best = {library: timer() for library, timer in timers.items()}
    # Noise only ever adds time, so where opchain is behind, all get more turns.
    for _ in range(2):
        if best["Python"] > min(best.values()):
            best = {library: min(best[library], timer()) for library, timer in timers.items()}
    samples |= {f"{library}: {case}": [time] for library, time in best.items()}
    if len(found) > 1 and not case.expression.startswith(RANDOM):
        shape, ours = found[0]
        agree = (
            shape == other and np.isclose(ours, theirs, 0.03, 0.02, equal_nan=True).mean() > 0.99
            for other, theirs in found[1:]
        )
        if not any(agree):
            sys.exit(f"wrong result: {case}")
    return samples


def main(folder: str, pattern: str) -> Samples:
    def setting(case: Case) -> tuple[tuple[int, int], bool, str, str]:
        return case.shape, case.dtype in FLOATS, case.dtype, case.layout

    samples: Samples = {}
    chosen = sorted({case for case in all_cases() if re.search(pattern, str(case))}, key=str)
    with oc.launch(1) as cluster, torch.inference_mode(), warnings.catch_warnings(action="ignore"):
        for shape in (SMALL, LARGE):
            oc.save(f"{folder}/{shape[0]}x{shape[1]}.safetensors", operands(shape, True))
        for (shape, _, dtype, layout), cases in itertools.groupby(
            sorted(chosen, key=setting), setting
        ):
            libraries = {name: prepare(name, dtype, shape, layout) for name in LIBRARIES}
            for case in cases:
                samples |= time_case(case, libraries, cluster)
    return samples


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
