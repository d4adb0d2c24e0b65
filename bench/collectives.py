"""All-reduce of float32 over two ranks, on opchain and on Gloo, as in collectives.cc."""

from typing import Any

import numpy as np
from launchers import launch_on, on_gloo_ranks
from measure import ALL_REDUCE_BYTES, Samples, time_bursts


def ramp(size: int) -> Any:
    return (np.arange(size // 4, dtype="int32") % 251).astype("float32")


def check(results: list[Any], expected: Any) -> None:
    if not all(np.array_equal(np.asarray(result), expected) for result in results):
        raise RuntimeError("wrong result: all_reduce")


def time_on_opchain(cluster: Any, group: Any, size: int) -> Samples:
    import opchain as oc

    values = ramp(size)
    parts = [oc.asarray(values, device=each) + rank for rank, each in enumerate(cluster.devices)]

    def independent(steps: int) -> None:
        for _ in range(steps):
            group.all_reduce(parts)
        cluster.sync()

    def dependent(steps: int) -> None:
        """A mean, so that the values stay finite."""
        nonlocal parts
        for _ in range(steps):
            parts = group.all_reduce(parts, op="mean")
        cluster.sync()

    check(group.all_reduce(parts), values * 2 + 1)
    samples = {
        f"Python all_reduce {size}": time_bursts(independent),
        f"Python dependent {size}": time_bursts(dependent),
    }
    check(parts, values + 0.5)
    return samples


def all_reduce(channel: str = "") -> Samples:
    import opchain as oc

    samples: Samples = {}
    with launch_on(channel) as cluster:
        group = oc.Group(cluster.devices)
        for size in ALL_REDUCE_BYTES:
            samples |= time_on_opchain(cluster, group, size)
    return samples


def time_on_gloo(rank: int, size: int) -> Samples:
    import torch
    from torch import distributed

    def slowest(seconds: float) -> float:
        both = torch.tensor(seconds)
        distributed.all_reduce(both, distributed.ReduceOp.MAX)
        return float(both)

    def blocking(steps: int) -> None:
        for _ in range(steps):
            distributed.all_reduce(x)

    def queued(steps: int) -> None:
        # Gloo works on two at a time.
        pending = [distributed.all_reduce((x, y)[n % 2], async_op=True) for n in range(steps)]
        for work in pending:
            work.wait()

    x = torch.from_numpy(ramp(size) + rank)
    distributed.all_reduce(x)
    check([x], ramp(size) * 2 + 1)
    # Sums in place stay finite only from zeros.
    y = x.zero_().clone()
    return {
        f"Gloo all_reduce {size}/{burst.__name__}": time_bursts(burst, slowest)
        for burst in (blocking, queued)
    }


def gloo_rank(rank: int) -> Samples:
    samples: Samples = {}
    for size in ALL_REDUCE_BYTES:
        samples |= time_on_gloo(rank, size)
    return samples


def gloo_all_reduce() -> Samples:
    return on_gloo_ranks(gloo_rank)
