"""The `train` workload: examples/train.py, PyTorch DDP and one process, from the same weights."""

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
# The steps whose losses are compared.
CHECKED = 20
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
    samples = {f"{who} loss {n}": [read(step(n))] for n in range(CHECKED)}
    for _ in range(3):
        start = time.perf_counter()
        for n in range(BATCHES):
            result = step(n)
        if not (loss := read(result)) < 0.7:
            raise RuntimeError(f"{who} didn't learn: its loss is {loss}")
        samples.setdefault(who, []).append(BATCHES / (time.perf_counter() - start))
    return samples


def on_opchain() -> Samples:
    import train

    import opchain as oc

    with oc.launch(RANKS) as cluster:
        group = oc.Group(cluster.devices)
        images, labels = (each[: BATCH * BATCHES] for each in train.read_set(DATASET, "train"))
        states, copies = group.replicate(train.initial_state()), group.replicate([images, labels])
        on_ranks = group.function(train.step)

        def step(n: int) -> oc.Tensor | None:
            nonlocal states
            loss, rows = None, slice(n * BATCH, (n + 1) * BATCH)
            if n < CHECKED or n == BATCHES - 1:
                loss = train.loss(states[0].weights, *(each[rows] for each in copies[0]))
            states = on_ranks(states, copies)
            return loss

        def read(loss: oc.Tensor) -> float:
            cluster.sync()
            return float(loss)

        return measure("Python", step, read)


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
    counts = itertools.count(1)

    def step(n: int) -> Any:
        # The example's rate decays, and its epsilon has no correction.
        count = next(counts)
        optimizer.param_groups[0].update(
            lr=1e-3 * 0.99965**count, eps=1e-8 / (1 - 0.999**count) ** 0.5
        )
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
