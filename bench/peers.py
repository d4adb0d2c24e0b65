"""The peers' halves of the benchmarks: `peers.py NAME` prints one JSON object of named samples.

Each peer is imported only in the process that times it.
"""

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from collectives import gloo_all_reduce
from decoding import decode_on_gloo, decode_on_torch, decode_on_transformers
from launchers import rpc_ranks, start_ray
from measure import (
    ELEMENTS,
    EXPRESSIONS,
    SIZES,
    Samples,
    microseconds,
    rates,
    seconds_per_step,
    time_expression,
    time_first_calls,
)
from training import on_ddp, on_torch, read_idx
from transfers import ray_transfers, rpc_transfers


def torch_chain() -> Samples:
    import torch

    def burst(steps: int) -> Any:
        x, y = torch.zeros(ELEMENTS), torch.ones(ELEMENTS)
        for _ in range(steps):
            x = x + y
        return x

    with torch.inference_mode():
        return {"local PyTorch eager": rates(seconds_per_step(burst, 300_000))}


def torch_rpc_round_trip() -> Samples:
    import torch
    from torch.distributed import rpc

    def burst(steps: int) -> Any:
        x, y = torch.zeros(ELEMENTS), torch.ones(ELEMENTS)
        for _ in range(steps):
            x = rpc.rpc_sync("rank1", torch.add, args=(x, y))
        return x

    with rpc_ranks(2):
        return {"PyTorch RPC": microseconds(seconds_per_step(burst, 2000))}


class Adder:
    def __init__(self) -> None:
        import numpy as np

        self.y = np.ones(ELEMENTS, "float32")

    def add(self, x: Any) -> Any:
        return x + self.y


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

    pixels = [read_idx(f"{name}-images-idx3-ubyte.gz", 16) for name in ("train", "t10k")]
    labels, truth = (read_idx(f"{name}-labels-idx1-ubyte.gz", 8) for name in ("train", "t10k"))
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


def xla_first_call() -> Samples:
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    return {"XLA": time_first_calls(jax.numpy, jax.jit)}


def xla_expressions() -> Samples:
    """Jitted, on one thread, with the result's memory new each time as XLA has it."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    # XLA sizes its pool by the processors that it may use, whatever the flags say.
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(processors)})
    import jax

    samples = {}
    for name, expression in EXPRESSIONS.items():
        jitted = jax.jit(functools.partial(expression, jax.numpy))
        for size in SIZES:
            samples[f"XLA {name} {size}"] = time_expression(
                expression, size, jax.numpy.asarray, jitted, jax.block_until_ready
            )
    return samples


if __name__ == "__main__":
    peers: tuple[Callable[..., Samples], ...] = (
        torch_chain,
        torch_rpc_round_trip,
        ray_round_trip,
        numpy_nearest,
        xla_expressions,
        xla_first_call,
        on_torch,
        on_ddp,
        decode_on_transformers,
        decode_on_torch,
        decode_on_gloo,
        ray_transfers,
        rpc_transfers,
        gloo_all_reduce,
    )
    print(json.dumps({peer.__name__: peer for peer in peers}[sys.argv[1]](*sys.argv[2:])))
