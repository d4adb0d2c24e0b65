"""256 MiB up, down and from worker to worker, on opchain and its peers, as in transfers.cc."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from launchers import launch_on, rpc_ranks, start_ray
from measure import MIB, Samples

BYTES = 256 * MIB
WORDS = BYTES // 8


def payload() -> Any:
    return np.arange(WORDS, dtype="int64")


def read(array: Any) -> None:
    """How every contender reads a download, which also checks it."""
    if np.asarray(array).sum() != WORDS * (WORDS - 1) // 2:
        raise RuntimeError("wrong result: a transfer")


def time_transfer(prepare: Callable[[], Any], move: Callable[[], Any]) -> list[float]:
    """GB/s of `move()` after a warm-up. `prepare()` runs before each, and isn't timed."""
    rates = []
    for _ in range(6):
        prepare()
        start = time.perf_counter()
        move()
        rates.append(BYTES / (time.perf_counter() - start) / 1e9)
    return rates[2:]


def transfers(channel: str = "") -> Samples:
    import opchain as oc

    array = payload()
    held: list[oc.Tensor] = []

    def drop() -> None:
        held.clear()
        cluster.sync()

    def hold(tensor: oc.Tensor) -> None:
        held.append(tensor)
        cluster.sync()

    def compute() -> None:
        """A new result each time, so no copy or mapping of it can be left from before."""
        drop()
        hold(-negated)

    with launch_on(channel) as cluster:
        samples = {"Python up": time_transfer(drop, lambda: hold(oc.asarray(array)))}
        read(held[0])
        negated = -held[0]
        samples["Python down"] = time_transfer(compute, lambda: read(held[0]))
        array.fill(0)
        samples["Python into a buffer"] = time_transfer(
            compute, lambda: held[0].fetch(array).result()
        )
        read(array)
        second = cluster.devices[1]
        samples["Python across"] = time_transfer(compute, lambda: hold(held[0].to_device(second)))
        read(held[1])
    return samples


class Holder:
    """A peer's worker. What it gives is in its own memory, as a result of its own would be."""

    def __init__(self) -> None:
        self.own = payload()
        self.kept: Any = None

    def give(self) -> Any:
        return self.own

    def keep(self, array: Any) -> None:
        self.kept = array

    def release(self) -> None:
        """Checks what was kept, and frees its memory for the next transfer."""
        if self.kept is not None:
            read(self.kept)
        self.kept = None


def ray_transfers() -> Samples:
    """NumPy arrays, which Ray copies once into its object store and then reads in place."""
    # Ray otherwise frees objects a second late, so that many transfers would get fresh pages.
    os.environ["RAY_free_objects_period_milliseconds"] = "0"  # noqa: SIM112
    ray = start_ray()
    first, second = (ray.remote(Holder).remote() for _ in range(2))
    array = payload()

    def release() -> None:
        ray.get([first.release.remote(), second.release.remote()])

    moves = {
        "Ray up": lambda: ray.get(first.keep.remote(ray.put(array))),
        "Ray down": lambda: read(ray.get(first.give.remote())),
        "Ray across": lambda: ray.get(second.keep.remote(first.give.remote())),
    }
    samples = {label: time_transfer(release, move) for label, move in moves.items()}
    release()
    ray.shutdown()
    return samples


class TensorHolder(Holder):
    """PyTorch RPC pickles arrays, but hands tensors straight to its channels."""

    def __init__(self) -> None:
        import torch

        super().__init__()
        self.own = torch.from_numpy(self.own)

    def send(self, other: Any) -> None:
        other.rpc_sync().keep(self.own)


def rpc_transfers(channel: str = "") -> Samples:
    import torch
    from torch.distributed import rpc

    def release() -> None:
        first.rpc_sync().release()
        second.rpc_sync().release()

    tensor = torch.from_numpy(payload())
    with rpc_ranks(3, channel):
        first, second = (rpc.remote(name, TensorHolder) for name in ("rank1", "rank2"))
        moves = {
            "PyTorch RPC up": lambda: first.rpc_sync().keep(tensor),
            "PyTorch RPC down": lambda: read(first.rpc_sync().give()),
            "PyTorch RPC across": lambda: first.rpc_sync().send(second),
        }
        samples = {label: time_transfer(release, move) for label, move in moves.items()}
        release()
    return samples
