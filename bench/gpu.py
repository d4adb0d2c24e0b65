"""Runs gpu.cc's work on PyTorch, on the same card, and prints each ratio beside its target.

usage: gpu.py cuda|cpu SAMPLES, where SAMPLES is the JSON that `opchain_bench gpu-cuda` printed.
It runs on whatever Python a node has, and needs only PyTorch.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

MIB = 2**20
DTYPES = ("float32", "float16", "bfloat16")


def rate(device: str, amount: float, step: Callable[[], Any]) -> float:
    """So much `amount` a step, per second: the median of bursts, by the rule of measure.h."""

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    steps = 4
    seconds(steps)
    while (elapsed := seconds(steps)) < 0.02:
        steps *= 4
    steps = max(4, int(steps * 0.1 / elapsed))
    return statistics.median(amount * steps / seconds(steps) for _ in range(4))


def copy_rate(device: str, target: Any, source: Any) -> float:
    """GB/s."""
    size = source.numel() * source.element_size()
    return rate(device, size / 1e9, lambda: target.copy_(source, non_blocking=True))


def matmul_rate(device: str, dtype: str) -> float:
    """GFLOP/s."""
    n = 4096 if device == "cuda" else 256
    a, b = torch.randint(-1, 2, (2, n, n), device=device).to(getattr(torch, dtype))
    out = torch.empty_like(a)
    return rate(device, 2e-9 * n**3, lambda: torch.mm(a, b, out=out))


def chain_rate(device: str) -> float:
    """Thousands of ops a second."""
    y = torch.ones(16, device=device)

    def hundred() -> None:
        x = y
        for _ in range(100):
            x = x + y

    return rate(device, 0.1, hundred)


def main(device: str, path: str) -> None:
    samples = json.loads(Path(path).read_text())
    ours = {name: statistics.median(values) for name, values in samples.items()}
    torch.set_float32_matmul_precision("highest")

    def row(name: str, unit: str, peer: str, theirs: float, target: float) -> None:
        ratio = ours[name] / theirs
        verdict = "not judged" if device == "cpu" else "met" if ratio >= target else "MISSED"
        print(
            f"{name:<23}{ours[name]:>11.1f} {unit:<8}{peer:<14}{theirs:>11.1f}"
            f"{ratio:>7.2f}x, target {target:.2f}x: {verdict}",
            flush=True,
        )

    source = torch.ones(64 * MIB if device == "cuda" else MIB, device=device)
    # A copy reads and writes each byte, and pointwise counts both.
    row("pointwise", "GB/s", "copy", 2 * copy_rate(device, source.clone(), source), 0.9)
    for dtype in DTYPES:
        row(f"matmul {dtype}", "GFLOP/s", "torch.mm", matmul_rate(device, dtype), 0.95)
    eager = chain_rate(device)
    row("chain, eager", "kops/s", "eager", eager, 1)
    row("chain, composite", "kops/s", "eager", eager, 2)
    if device == "cpu":
        return

    pinned = torch.ones(64 * MIB, pin_memory=True)
    up, down = copy_rate(device, source, pinned), copy_rate(device, pinned, source)
    for channel in ("local", "tcp"):
        for way, copy in (("up", up), ("down", down), ("across", min(up, down))):
            plain = ours[f"channel {way}, {channel}"]
            floor, peer = min((copy, "pinned copy"), (plain, "the channel"))
            row(f"transfer {way}, {channel}", "GB/s", peer, floor, 0.9)


if __name__ == "__main__":
    main(*sys.argv[1:])
