"""Trains a network on Fashion-MNIST, data-parallel, and goes on as workers are lost and return."""

import argparse
import gzip
import itertools
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import opchain as oc

BATCH = 128
# Between two looks at the workers. The client runs this far ahead of them.
STEPS_PER_ROUND = 200

Network = list[oc.Tensor]


class State(NamedTuple):
    """Adam's. Every rank has a copy."""

    steps: oc.Tensor
    weights: Network
    means: Network
    squares: Network


def read_set(folder: Path, name: str) -> list[np.typing.NDArray[np.uint8]]:
    def read(file: str, header: int) -> np.typing.NDArray[np.uint8]:
        return np.frombuffer(gzip.decompress((folder / file).read_bytes()), "uint8", offset=header)

    images = read(f"{name}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return [images, read(f"{name}-labels-idx1-ubyte.gz", 8)]


def initial_state() -> State:
    random, weights = np.random.default_rng(0), []
    for rows, columns in itertools.pairwise((784, 256, 128, 10)):
        matrix = random.standard_normal((rows, columns), "float32") * (2 / rows) ** 0.5
        weights += [oc.asarray(matrix), oc.zeros(columns, dtype=oc.float32)]
    means, squares = ([oc.zeros_like(each) for each in weights] for _ in range(2))
    return State(oc.asarray(0), weights, means, squares)


def logits(weights: Network, images: oc.Tensor) -> oc.Tensor:
    x = oc.astype(images, oc.float32) / 255
    for n in range(0, len(weights), 2):
        x = (oc.relu(x) if n > 0 else x) @ weights[n] + weights[n + 1]
    return x


def loss(weights: Network, images: oc.Tensor, labels: oc.Tensor) -> oc.Tensor:
    """These images' part of a batch's mean."""
    scores = oc.log_softmax(logits(weights, images))
    return -oc.sum(oc.take_along_axis(scores, labels[:, None])) / BATCH


def adam(state: State, gradients: Network) -> State:
    steps = state.steps + 1
    rate = 1e-3 * 0.99965**steps * oc.sqrt(1 - 0.999**steps) / (1 - 0.9**steps)
    rate = oc.astype(rate, oc.float32)
    means = [0.9 * m + 0.1 * g for m, g in zip(state.means, gradients, strict=True)]
    squares = [0.999 * s + 0.001 * g * g for s, g in zip(state.squares, gradients, strict=True)]
    moves = [rate * m / (oc.sqrt(s) + 1e-8) for m, s in zip(means, squares, strict=True)]
    return State(steps, [w - m for w, m in zip(state.weights, moves, strict=True)], means, squares)


def step(rank: oc.Rank, state: State, data: list[oc.Tensor]) -> State:
    """The batches are the same for any number of ranks."""
    first, end = (BATCH * n // rank.size for n in (rank.index, rank.index + 1))
    rows = (state.steps * BATCH + oc.arange(first, end)) % len(data[0])
    gradients = rank.all_reduce(oc.grad(loss)(state.weights, *(each[rows] for each in data)))
    # A step that loses a worker leaves the state as it was.
    return oc.cond(oc.failed(gradients[0]), lambda: state, lambda: adam(state, gradients))


def train(cluster: oc.Cluster, folder: Path, steps: int) -> State:
    training_set = read_set(folder, "train")
    states, done = [initial_state()], 0
    while done < steps:
        try:
            if not (left := [state for state in states if state.steps.device.alive]):
                sys.exit("train: every copy of the state is lost")
            group = oc.Group(cluster.devices)
            copies = group.replicate(max(left, key=lambda state: int(state.steps)))
            data = group.replicate(training_set)
            cluster.sync()
            states, done, on_ranks = copies, int(copies[0].steps), group.function(step)
            del left, copies  # The step then has the last handles, and works in place.
            while done < steps and cluster.devices == group.devices:
                start, count = time.perf_counter(), min(STEPS_PER_ROUND, steps - done)
                for _ in range(count):
                    states = on_ranks(states, data)
                cluster.sync()
                rate = count / (time.perf_counter() - start)
                print(f"steps {done} to {done + count}: {len(group)} workers, {rate:.0f} a second")
                done += count
        except oc.WorkerLostError as error:
            print(error)
    return states[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", default="3", help="how many to launch, or ADDRESS,...")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    given = parser.parse_args()

    if given.workers.isdigit():
        cluster = oc.launch(int(given.workers))
    else:
        cluster = oc.connect(given.workers.split(","), lease=2, rejoin=True)
    with cluster:
        weights = train(cluster, given.data, given.steps).weights
        images, labels = (
            oc.asarray(each, device=weights[0].device) for each in read_set(given.data, "t10k")
        )
        right = oc.argmax(logits(weights, images), axis=1) == labels
        print(f"test accuracy {float(oc.mean(right)):.1%}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, oc.Error) as error:
        sys.exit(f"train: {error}")
