"""The rows that look for slow spots: every op, file and command, and large counts."""

import math
import os
import sys
import tempfile
from collections.abc import Iterator
from statistics import geometric_mean

from contenders import HERE, contender, medians, native, python
from rows import Row
from sweep_cases import SMALL

# How much slower than the faster peer an op may be, on large inputs.
WORST = 1 / 1.25


def sweep() -> Iterator[Row]:
    """The worst rows are last."""
    with tempfile.TemporaryDirectory() as folder:
        pattern = os.environ.get("OPCHAIN_SWEEP", "")
        here = contender(sys.executable, HERE / "sweep.py", folder, pattern)
        figures = medians(1, here, native("sweep", folder))

    small: list[Row] = []
    large: list[Row] = []
    for label, ours in figures.items():
        language, _, case = label.partition(": ")
        peers = {peer: figures.get(f"{peer}: {case}", math.inf) for peer in ("NumPy", "PyTorch")}
        peer = min(peers, key=peers.__getitem__)
        if language not in ("C++", "Python") or peers[peer] == math.inf:
            continue
        if figures[f"{language} total: {case}"] != figures[f"Python total: {case}"]:
            sys.exit(f"sweep: C++ and Python differ in {case}")
        is_small = f" {SMALL[0]}x{SMALL[1]}" in case
        row = Row(f"{case}, {language}", "µs", ours, peer, peers[peer], None if is_small else WORST)
        (small if is_small else large).append(row)

    for rows in (small, large):
        yield from sorted(rows, key=lambda row: -row.ratio)
    for size, rows, target in (("small", small, None), ("large", large, 1)):
        for language in ("C++", "Python"):
            if own := [row for row in rows if row.name.endswith(language)]:
                ours = geometric_mean(row.opchain for row in own)
                theirs = geometric_mean(row.reference for row in own)
                name = f"sweep: geometric mean of {len(own)} {size}, {language}"
                yield Row(name, "µs", ours, "the faster peer", theirs, target)


def files() -> Iterator[Row]:
    figures = medians(1, python("files"))
    for label, ours in figures.items():
        disk, _, case = label.partition(": ")
        if disk != "peer":
            peer = "NumPy" if ".npy" in case else "safetensors"
            yield Row(f"{case}, {disk}'s disk", "ms", ours, peer, figures[f"peer: {case}"], None)


def commands() -> Iterator[Row]:
    for command, time in medians(1, python("commands")).items():
        yield Row(f"opchainctl {command}", "ms", time, "a second", 1000, None)


def scale() -> Iterator[Row]:
    figures = medians(1, native("scale"), python("coordinator"))

    def flat(kind: str, name: str, counts: tuple[int, ...]) -> Iterator[Row]:
        least = figures[f"{kind} {counts[0]}"]
        for count in counts[1:]:
            ours = figures[f"{kind} {count}"]
            # The others show what gives way beyond the target's range, or on too few cores.
            target = None if count == 128 or kind == "waiting" else 1 / 2
            yield Row(f"scale: {name.format(count)}", "µs", ours, f"{counts[0]:,}", least, target)

    yield from flat("objects", "an op among {:,} objects", (10**4, 10**5, 10**6))
    for count in (10**5, 10**6):
        name = f"scale: overhead of each of {count:,} objects"
        yield Row(name, "bytes", figures[f"bytes {count}"], "limit", 300, 1)
    yield from flat("clients", "an op from {} clients", (1, 8, 64))
    for kind, how in (("C++", "C++"), ("Python", "Python"), ("waiting", "C++, with a sync")):
        yield from flat(kind, f"a step on each of {{}} workers, {how}", (2, 8, 32, 128))
    yield Row("scale: client's memory for each worker", "MiB", figures["MiB 128"], "limit", 1, None)
