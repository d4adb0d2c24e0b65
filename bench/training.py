"""The `train` workload on one worker and in one PyTorch process, from the same weights."""

import gzip
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measure import Samples

DATASET = Path("/usr/share/datasets/fashion-mnist")
BATCH = 128
BATCHES = 400


def read_idx(name: str, header: int) -> Any:
    return np.frombuffer(gzip.decompress((DATASET / name).read_bytes()), "uint8", offset=header)


def data() -> tuple[Any, Any]:
    images = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)[: BATCH * BATCHES]
    labels = read_idx("train-labels-idx1-ubyte.gz", 8)[: BATCH * BATCHES]
    return images.astype("float32") / 255, labels.astype("int64")


def initial_weights() -> list[Any]:
    random = np.random.default_rng(0)
    weights = []
    for rows, columns in itertools.pairwise((784, 256, 128, 10)):
        weights.append(random.standard_normal((rows, columns), "float32") * (2 / rows) ** 0.5)
        weights.append(np.zeros(columns, "float32"))
    return weights


def measure(who: str, step: Callable[[int], Any]) -> Samples:
    """`step(n)` trains on batch n, and gives its loss."""
    samples = {f"{who} loss {n}": [float(step(n))] for n in range(20)}
    for _ in range(3):
        start = time.perf_counter()
        for n in range(BATCHES):
            loss = step(n)
        if not float(loss) < 0.7:
            raise RuntimeError(f"{who} didn't learn: its loss is {loss}")
        samples.setdefault(who, []).append(BATCHES / (time.perf_counter() - start))
    return samples


def on_opchain() -> Samples:
    import opchain as oc

    def loss(weights: list[oc.Tensor], x: oc.Tensor, labels: oc.Tensor) -> oc.Tensor:
        for n in range(0, len(weights), 2):
            x = (oc.relu(x) if n > 0 else x) @ weights[n] + weights[n + 1]
        return -oc.mean(oc.take_along_axis(oc.log_softmax(x), labels[:, None]))

    with oc.launch(1):
        images, labels = (oc.asarray(each) for each in data())
        weights = [oc.asarray(each) for each in initial_weights()]
        moments = [(oc.zeros_like(each), oc.zeros_like(each)) for each in weights]

        @oc.function
        def step(x: oc.Tensor, y: oc.Tensor, count: int) -> Any:
            value, gradients = oc.value_and_grad(loss)(weights, x, y)
            for w, g, (mean, square) in zip(weights, gradients, moments, strict=True):
                mean += 0.1 * (g - mean)
                square += 0.001 * (g * g - square)
                scale = oc.sqrt(square / (1 - 0.999**count)) + 1e-8
                w -= 1e-3 / (1 - 0.9**count) * mean / scale
            return value

        counts = itertools.count(1)

        def on_batch(n: int) -> Any:
            rows = slice(n * BATCH, (n + 1) * BATCH)
            return step(images[rows], labels[rows], next(counts))

        return measure("opchain", on_batch)


def on_torch() -> Samples:
    import torch

    images, labels = (torch.from_numpy(each) for each in data())
    weights = [torch.from_numpy(each).requires_grad_() for each in initial_weights()]
    optimizer = torch.optim.Adam(weights, fused=True)

    def step(batch: int) -> Any:
        rows = slice(batch * BATCH, (batch + 1) * BATCH)
        x = images[rows]
        for n in range(0, len(weights), 2):
            x = torch.addmm(weights[n + 1], x.relu() if n > 0 else x, weights[n])
        loss = torch.nn.functional.cross_entropy(x, labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return measure("PyTorch", step)
