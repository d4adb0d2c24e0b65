"""The peers' halves of the benchmarks: `peers.py NAME` prints one JSON object of named samples.

Each peer is imported only in the process that times it.
"""

import gzip
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Samples = dict[str, list[float]]

ELEMENTS = 16
DATASET = Path("/usr/share/datasets/fashion-mnist")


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


def torch_chain() -> Samples:
    import torch

    def burst(steps: int) -> Any:
        x, y = torch.zeros(ELEMENTS), torch.ones(ELEMENTS)
        for _ in range(steps):
            x = x + y
        return x

    with torch.inference_mode():
        return {"local PyTorch eager": rates(seconds_per_step(burst, 300_000))}


def join_rpc(rank: int) -> Any:
    from torch.distributed import rpc

    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", TP_SOCKET_IFNAME="lo")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=2)
    return rpc


def serve_rpc() -> None:
    join_rpc(1).shutdown()


def torch_rpc_round_trip() -> Samples:
    import torch

    server = multiprocessing.get_context("spawn").Process(target=serve_rpc, daemon=True)
    server.start()
    rpc = join_rpc(0)

    def burst(steps: int) -> Any:
        x, y = torch.zeros(ELEMENTS), torch.ones(ELEMENTS)
        for _ in range(steps):
            x = rpc.rpc_sync("rank1", torch.add, args=(x, y))
        return x

    times = seconds_per_step(burst, 2000)
    rpc.shutdown()
    server.join()
    return {"PyTorch RPC": microseconds(times)}


class Adder:
    def __init__(self) -> None:
        import numpy as np

        self.y = np.ones(ELEMENTS, "float32")

    def add(self, x: Any) -> Any:
        return x + self.y


def start_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    ray.init(include_dashboard=False, resources={"TPU": 0}, _node_ip_address="127.0.0.1")
    return ray


def ray_round_trip() -> Samples:
    import numpy as np

    ray = start_ray()
    from ray.dag import InputNode

    adder = ray.remote(Adder).remote()
    with InputNode() as node:
        graph = adder.add.bind(node).experimental_compile()

    def burst(steps: int) -> Any:
        x = np.zeros(ELEMENTS, "float32")
        for _ in range(steps):
            x = ray.get(graph.execute(x)).copy()
        return x

    times = seconds_per_step(burst, 2000)
    graph.teardown()
    ray.shutdown()
    return {"Ray Compiled Graph": microseconds(times)}


def numpy_nearest() -> Samples:
    """The same arithmetic as examples/nearest.cc, with every array reused."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    def read(name: str, header: int) -> Any:
        return np.frombuffer(gzip.decompress((DATASET / name).read_bytes()), "uint8", offset=header)

    pixels = [read(f"{name}-images-idx3-ubyte.gz", 16) for name in ("train", "t10k")]
    labels, truth = (read(f"{name}-labels-idx1-ubyte.gz", 8) for name in ("train", "t10k"))
    block = 1000

    with threadpool_limits(2):
        start = time.perf_counter()
        train, test = (images.reshape(-1, 784).astype("float32") - 128 for images in pixels)
        norms = np.einsum("ij,ij->i", train, train)
        scores = np.empty((block, len(train)), "float32")
        correct = 0
        for first in range(0, len(test), block):
            np.matmul(test[first : first + block] * -2, train.T, out=scores)
            scores += norms
            correct += int((labels[scores.argmin(1)] == truth[first : first + block]).sum())
        return {"NumPy": [time.perf_counter() - start], "NumPy correct": [correct]}


if __name__ == "__main__":
    peers = (torch_chain, torch_rpc_round_trip, ray_round_trip, numpy_nearest)
    print(json.dumps({peer.__name__: peer for peer in peers}[sys.argv[1]]()))
