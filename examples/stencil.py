"""Solves the wave equation behind two slits, a band of rows to each worker, and draws it."""

import argparse
import math
import sys
import time

import numpy as np
from matplotlib import image
from numpy.typing import NDArray

import opchain as oc

# Time steps in a wave's period. It moves half a cell in each.
PERIOD = 48


def speeds(size: int) -> NDArray[np.float32]:
    """The square of the wave's speed in each cell, which is 0 in a wall."""
    c2 = np.full((size, size), 0.25, "float32")
    slits = abs(abs(np.arange(size) - size // 2) - size // 12) < PERIOD // 8
    c2[size // 5 : size // 5 + 3, ~slits] = 0
    return c2


def advance(rows: oc.Tensor, before: oc.Tensor, c2: oc.Tensor) -> oc.Tensor:
    """The next values of all but the outermost cells of `rows`."""
    now = rows[1:-1, 1:-1]
    around = rows[:-2, 1:-1] + rows[2:, 1:-1] + rows[1:-1, :-2] + rows[1:-1, 2:]
    return 2 * now - before[:, 1:-1] + c2[:, 1:-1] * (around - 4 * now)


def step(rank: oc.Rank, now: oc.Tensor, before: oc.Tensor, c2: oc.Tensor, source: float) -> None:
    """Writes the next values over those of `before`. The top edge of the grid is the source."""
    up, down = rank.index - 1, rank.index + 1
    if up >= 0:
        rank.send(now[:1], up)
    if down < rank.size:
        rank.send(now[-1:], down)

    # The edges travel while the rest is computed.
    before[1:-1, 1:-1] = advance(now, before[1:-1], c2[1:-1])

    def halo(neighbour: int, outside: float) -> oc.Tensor:
        if 0 <= neighbour < rank.size:
            return rank.recv(neighbour, shape=now[:1].shape, dtype=now.dtype)
        return oc.zeros_like(now[:1]) + outside

    before[:1, 1:-1] = advance(oc.concat([halo(up, source), now[:2]]), before[:1], c2[:1])
    before[-1:, 1:-1] = advance(oc.concat([now[-2:], halo(down, 0)]), before[-1:], c2[-1:])


def solve(cluster: oc.Cluster, size: int, steps: int) -> NDArray[np.float32]:
    group = oc.Group(cluster.devices)
    if size < 2 * len(group):
        raise ValueError(f"each of {len(group)} workers needs two rows")
    c2 = group.shard(speeds(size))
    now, before = ([oc.zeros_like(band) for band in c2] for _ in range(2))
    on_ranks = group.function(step)
    for n in range(steps):
        on_ranks(now, before, c2, math.sin(2 * math.pi * n / PERIOD))
        now, before = before, now
    return np.array(group.gather(now))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", default="2", help="how many to launch, or ADDRESS,...")
    parser.add_argument("--size", type=int, default=768)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--output", default="waves.png")
    given = parser.parse_args()

    workers = given.workers
    with (
        oc.launch(int(workers)) if workers.isdigit() else oc.connect(workers.split(",")) as cluster
    ):
        start = time.perf_counter()
        field = solve(cluster, given.size, given.steps)
        rate = given.size**2 * given.steps / (time.perf_counter() - start)
    image.imsave(given.output, field, cmap="RdBu", vmin=-0.5, vmax=0.5)
    print(f"{given.output}: {rate / 1e6:.0f} million cells a second")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError, oc.Error) as error:
        sys.exit(f"stencil: {error}")
