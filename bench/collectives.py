"""Collectives of float32 over two ranks, as in collectives.cc, and all-reduce on Gloo."""

from collections.abc import Callable
from typing import Any

import numpy as np
from launchers import launch_on, on_gloo_ranks
from measure import ALL_REDUCE_BYTES, COLLECTIVE_BYTES, KIB, Samples, time_bursts

LOOPED = 100


def ramp(size: int) -> Any:
    return (np.arange(size // 4, dtype="int32") % 251).astype("float32")


def check(results: list[Any], expected: Any) -> None:
    if not all(np.array_equal(np.asarray(result), expected) for result in results):
        raise RuntimeError("a collective gave a wrong result")


def time_steps(cluster: Any, step: Callable[[], object]) -> list[float]:
    """Each burst drops its results and waits once."""

    def burst(steps: int) -> None:
        for _ in range(steps):
            step()
        cluster.sync()

    return time_bursts(burst)


def in_a_loop(rank: Any, x: Any) -> Any:
    for _ in range(LOOPED):
        x = rank.all_reduce(x, op="mean")
    return x


def time_on_opchain(cluster: Any, group: Any, size: int) -> Samples:
    import opchain as oc

    values = ramp(size)
    parts = [oc.asarray(values, device=each) + rank for rank, each in enumerate(cluster.devices)]

    def dependent() -> None:
        """A mean, so that the values stay finite."""
        nonlocal parts
        parts = group.all_reduce(parts, op="mean")

    check(group.all_reduce(parts), values * 2 + 1)
    samples = {
        f"Python all_reduce {size}": time_steps(cluster, lambda: group.all_reduce(parts)),
        f"Python dependent {size}": time_steps(cluster, dependent),
    }
    if size == KIB:
        looped = group.function(in_a_loop)
        calls = time_steps(cluster, lambda: looped(parts))
        samples[f"Python function {size}"] = [time / LOOPED for time in calls]
        parts = looped(parts)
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


def time_others(cluster: Any, group: Any, size: int) -> Samples:
    import opchain as oc

    values, half = ramp(size), size // 8
    low, high = values[:half], values[half:]
    parts = [oc.asarray(values, device=each) + rank for rank, each in enumerate(cluster.devices)]
    shares = [parts[0][:half].copy(), parts[1][half:].copy()]
    joined = np.concat([low, high + 1])

    def send_and_recv() -> list[Any]:
        group[0].send(parts[0], 1)
        return [group[1].recv(0)]

    cases: dict[str, tuple[Callable[[], list[Any]], list[Any]]] = {
        "reduce": (lambda: [group.reduce(parts)], [values * 2 + 1]),
        "broadcast": (lambda: group.broadcast(parts[0]), [values, values]),
        "all_gather": (lambda: group.all_gather(shares), [joined, joined]),
        "gather": (lambda: [group.gather(shares)], [joined]),
        "scatter": (lambda: group.scatter(parts[0]), [low, high]),
        "reduce_scatter": (lambda: group.reduce_scatter(parts), [low * 2 + 1, high * 2 + 1]),
        "all_to_all": (
            lambda: group.all_to_all(parts),
            [np.concat([low, low + 1]), np.concat([high, high + 1])],
        ),
        "send+recv": (send_and_recv, [values]),
    }
    samples: Samples = {}
    for name, (step, expected) in cases.items():
        for result, wanted in zip(step(), expected, strict=True):
            check([result], wanted)
        samples[f"Python {name} {size}"] = time_steps(cluster, step)
    return samples


def collectives() -> Samples:
    import opchain as oc

    samples: Samples = {}
    with launch_on("") as cluster:
        group = oc.Group(cluster.devices)
        for size in COLLECTIVE_BYTES:
            samples |= time_others(cluster, group, size)
        samples["Python barrier 0"] = time_steps(cluster, group.barrier)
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
