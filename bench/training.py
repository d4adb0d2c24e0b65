"""The `train` workload on two workers, on PyTorch DDP and in one process, from the same weights."""

import gzip
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from launchers import on_gloo_ranks
from measure import Samples

DATASET = Path("/usr/share/datasets/fashion-mnist")
BATCH = 128
BATCHES = 400
RANKS = 2


def read_idx(name: str, header: int) -> Any:
    return np.frombuffer(gzip.decompress((DATASET / name).read_bytes()), "uint8", offset=header)


def data(rank: int = 0, ranks: int = 1) -> tuple[Any, Any]:
    """A rank's share of each batch."""
    images = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)[: BATCH * BATCHES]
    labels = read_idx("train-labels-idx1-ubyte.gz", 8)[: BATCH * BATCHES]
    return (
        images.reshape(BATCHES, ranks, -1, 784)[:, rank].astype("float32") / 255,
        labels.reshape(BATCHES, ranks, -1)[:, rank].astype("int64"),
    )


def initial_weights() -> list[Any]:
    random = np.random.default_rng(0)
    weights = []
    for rows, columns in itertools.pairwise((784, 256, 128, 10)):
        weights.append(random.standard_normal((rows, columns), "float32") * (2 / rows) ** 0.5)
        weights.append(np.zeros(columns, "float32"))
    return weights


def measure(who: str, step: Callable[[int], Any], read: Callable[[Any], float] = float) -> Samples:
    """`step(n)` trains on batch n, and `read` turns what it gives into the whole batch's loss."""
    samples = {f"{who} loss {n}": [read(step(n))] for n in range(20)}
    for _ in range(3):
        start = time.perf_counter()
        for n in range(BATCHES):
            result = step(n)
        if not (loss := read(result)) < 0.7:
            raise RuntimeError(f"{who} didn't learn: its loss is {loss}")
        samples.setdefault(who, []).append(BATCHES / (time.perf_counter() - start))
    return samples


def on_opchain() -> Samples:
    import opchain as oc

    def loss(weights: list[oc.Tensor], x: oc.Tensor, labels: oc.Tensor) -> oc.Tensor:
        for n in range(0, len(weights), 2):
            x = (oc.relu(x) if n > 0 else x) @ weights[n] + weights[n + 1]
        return -oc.mean(oc.take_along_axis(oc.log_softmax(x), labels[:, None]))

    def step(rank: Any, state: Any, batch: Any, count: int) -> Any:
        value, gradients = oc.value_and_grad(loss)(state[0], *batch)
        gradients = rank.all_reduce(gradients, op="mean")
        for w, mean, square, g in zip(*state, gradients, strict=True):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            scale = oc.sqrt(square / (1 - 0.999**count)) + 1e-8
            w -= 1e-3 / (1 - 0.9**count) * mean / scale
        return value

    with oc.launch(RANKS) as cluster:
        group = oc.Group(cluster.devices)
        shards = [
            [oc.asarray(each, device=device) for each in data(rank, RANKS)]
            for rank, device in enumerate(cluster.devices)
        ]
        weights = [oc.asarray(each) for each in initial_weights()]
        means, squares = ([oc.zeros_like(each) for each in weights] for _ in range(2))
        states = group.replicate([weights, means, squares])
        on_ranks = group.function(step)
        counts = itertools.count(1)

        def on_batch(n: int) -> Any:
            return on_ranks(states, [(x[n], y[n]) for x, y in shards], next(counts))

        return measure("Python", on_batch, lambda losses: sum(map(float, losses)) / RANKS)


def torch_network() -> Any:
    import torch

    class Network(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            weights = [torch.nn.Parameter(torch.from_numpy(each)) for each in initial_weights()]
            self.registered = torch.nn.ParameterList(weights)
            # Indexing a ParameterList is slow.
            self.layers = list(zip(weights[::2], weights[1::2], strict=True))

        def forward(self, x: Any) -> Any:
            for n, (matrix, bias) in enumerate(self.layers):
                x = torch.addmm(bias, x.relu() if n > 0 else x, matrix)
            return x

    return Network()


def torch_step(network: Any, shard: tuple[Any, Any]) -> Callable[[int], Any]:
    import torch

    images, labels = (torch.from_numpy(each) for each in shard)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def step(n: int) -> Any:
        loss = torch.nn.functional.cross_entropy(network(images[n]), labels[n])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def on_torch() -> Samples:
    import torch

    torch.set_num_threads(RANKS)
    return measure("PyTorch", torch_step(torch_network(), data()))


def ddp_rank(rank: int) -> Samples:
    import torch

    def mean(loss: Any) -> float:
        torch.distributed.all_reduce(loss)
        return float(loss) / RANKS

    network = torch.nn.parallel.DistributedDataParallel(
        torch_network(), gradient_as_bucket_view=True, static_graph=True
    )
    return measure("DDP", torch_step(network, data(rank, RANKS)), mean)


def on_ddp() -> Samples:
    return on_gloo_ranks(ddp_rank)
