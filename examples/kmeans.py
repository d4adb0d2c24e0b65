"""Column statistics and k-means over an .npy file that is larger than the workers' memory."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

import opchain as oc

PIECE_ELEMENTS = 2**19


class Table:
    """A matrix in a file that every worker has below its data_dir."""

    def __init__(self, cluster: oc.Cluster, path: str) -> None:
        self.group, self.path = oc.Group(cluster.devices), path
        shapes = [each.shape for each in cluster.devices[0].load_header(path).values()]
        if not path.endswith(".npy") or len(shapes[0]) != 2 or 0 in shapes[0]:
            raise ValueError(f"{path} holds {shapes}, and a table is needed, in an .npy file")
        self.rows, self.columns = shapes[0]

    def total(self, label: str, f: Callable[..., Sequence[oc.Tensor]], given: Any) -> list[Any]:
        """Sums `f(piece, given)` over the file. The workers take its pieces in turn."""

        @oc.function
        def add(totals: list[oc.Tensor], piece: oc.Tensor, given: oc.Tensor) -> list[oc.Tensor]:
            parts = f(oc.astype(piece, oc.float64), given)
            return [total + part for total, part in zip(totals, parts, strict=True)]

        devices, copies = self.group.devices, self.group.replicate(given)
        nothing = oc.zeros((0, self.columns), device=devices[0])
        totals = self.group.replicate(list(f(nothing, copies[0])))
        height = max(PIECE_ELEMENTS // max(self.columns, len(given)), 1)
        for n, first in enumerate(tqdm(range(0, self.rows, height), label, unit="piece")):
            rank = n % len(devices)
            piece = devices[rank].load(self.path, index=slice(first, first + height))
            totals[rank] = add(totals[rank], piece, copies[rank])
        return [np.array(total) for total in self.group.all_reduce(totals)[0]]


def moments(x: oc.Tensor, origin: oc.Tensor) -> Sequence[oc.Tensor]:
    return oc.sum(x - origin, axis=0), oc.sum(oc.square(x - origin), axis=0)


def assign(x: oc.Tensor, centres: oc.Tensor) -> Sequence[oc.Tensor]:
    """The sum of the rows that are nearest to each centre, and their number."""
    distances = oc.sum(oc.square(centres), axis=1) - 2 * (x @ centres.T)
    nearest = oc.argmin(distances, axis=1) == oc.arange(len(centres))[:, None]
    return oc.astype(nearest, x.dtype) @ x, oc.sum(nearest, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="below each worker's data_dir")
    parser.add_argument("--workers", default="2", help="how many to launch, or ADDRESS,...")
    parser.add_argument("--memory", default="64MiB", help="for each worker that is launched")
    parser.add_argument("--clusters", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--output", default="kmeans.npz")
    given = parser.parse_args()

    if given.workers.isdigit():
        cluster = oc.launch(int(given.workers), memory_limit=given.memory, data_dir=".")
    else:
        cluster = oc.connect(given.workers.split(","))
    with cluster:
        table = Table(cluster, given.file)
        if not 1 <= given.clusters <= table.rows:
            raise ValueError(f"--clusters must be 1 to {table.rows}")
        centres = np.array(cluster.devices[0].load(given.file, index=slice(given.clusters)), float)
        sums, squares = table.total("statistics", moments, centres[0])
        mean = centres[0] + sums / table.rows
        std = np.sqrt(squares / table.rows - (sums / table.rows) ** 2)
        print(f"mean: {mean}\nstd: {std}")
        counts = np.zeros(len(centres), int)
        for n in range(given.rounds):
            sums, counts = table.total(f"round {n + 1}", assign, centres)
            np.divide(sums, counts[:, None], out=centres, where=counts[:, None] > 0)
    print(f"rows in each cluster: {counts}")
    np.savez(given.output, mean=mean, std=std, centres=centres, counts=counts)


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError, oc.Error) as error:
        sys.exit(f"kmeans: {error}")
