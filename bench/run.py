"""Runs workloads beside their peers and floors, and prints medians with ratios to the targets."""

import argparse
import functools
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict

from breadth import commands, files, scale, sweep
from contenders import PROGRAMS, medians, native, output, peer, python
from distributed import (
    all_reduce_local,
    all_reduce_tcp,
    collectives,
    gpt2,
    train,
    transfer_local,
    transfer_tcp,
)
from measure import SIZES, Samples
from rows import NEAR_FLOOR, Row, describe


def chain() -> Iterator[Row]:
    figures = medians(3, native("chain"), python("chain"), peer("torch_chain"))
    torch = "local PyTorch eager"
    for name, label, target in (("chain, C++", "opchain", 2), ("chain, Python", "Python", 1)):
        yield Row(name, "ops/s", figures[label], torch, figures[torch], target, more_is_better=True)


def round_trip() -> Iterator[Row]:
    peers = peer("torch_rpc_round_trip"), peer("ray_round_trip")
    figures = medians(
        3, native("round-trip"), python("round_trip", "tcp"), native("grpc-ping"), *peers
    )
    targets = {"gRPC ping": 1 / 1.5, "Ray Compiled Graph": 3, "PyTorch RPC": 3}
    for name, label in (("round-trip, C++", "opchain"), ("round-trip, Python", "Python")):
        for against, target in targets.items():
            yield Row(name, "µs", figures[label], against, figures[against], target)


def round_trip_local() -> Iterator[Row]:
    figures = medians(3, native("round-trip-local"), python("round_trip"), native("grpc-ping"))
    for name, label in (
        ("round-trip-local, C++", "opchain"),
        ("round-trip-local, Python", "Python"),
    ):
        yield Row(name, "µs", figures[label], "limit", 10, 1)
        yield Row(name, "µs", figures[label], "gRPC ping", figures["gRPC ping"], 6)


@functools.cache
def expression_figures() -> dict[str, float]:
    return medians(2, python("expressions"), peer("xla_expressions"))


def expression(name: str, targets: tuple[float, float, float]) -> Iterator[Row]:
    """Eager code issues each op by itself, which is most of the time at the least size."""
    for how, aims in (("composite", targets), ("eager", (None, 1, 1))):
        for size, target in zip(SIZES, aims, strict=True):
            ours, theirs = (expression_figures()[f"{who} {name} {size}"] for who in (how, "XLA"))
            yield Row(f"{name} 2^{size.bit_length() - 1}, {how}", "µs", ours, "XLA", theirs, target)


def axpby() -> Iterator[Row]:
    return expression("axpby", (5, 1.8, 1.5))


def bias_gelu() -> Iterator[Row]:
    return expression("bias-gelu", (5, 1.2, 1.5))


def first_call() -> Iterator[Row]:
    figures = medians(3, python("first_call"), peer("xla_first_call"))
    yield Row("first-call", "ms", figures["opchain"], "XLA", figures["XLA"], 3)


def node() -> Iterator[Row]:
    for kind, time in medians(1, native("node")).items():
        yield Row(f"node: {kind}", "ns", time, "limit", 100, 1)


def matmul() -> Iterator[Row]:
    figures = medians(2, native("matmul"))
    for shape in (label.split()[1] for label in figures if label.startswith("opchain")):
        way = max("sgemm", "primitive", key=lambda name: figures[f"{name} {shape}"])
        ours, theirs = figures[f"opchain {shape}"], figures[f"{way} {shape}"]
        yield Row(f"matmul {shape}", "GFLOP/s", ours, f"oneDNN {way}", theirs, 0.95, True)


def run_demo() -> Samples:
    numbers = re.findall(r"[\d.]+", output(PROGRAMS / "nearest")[-1])
    return {"opchain correct": [float(numbers[0])], "opchain": [float(numbers[3])]}


def nearest() -> Iterator[Row]:
    figures = medians(3, run_demo, peer("numpy_nearest"), native("nearest-floor"))
    if figures["opchain correct"] != figures["NumPy correct"]:
        sys.exit(f"nearest: the results differ: {figures}")
    yield Row("nearest", "s", figures["opchain"], "NumPy", figures["NumPy"], 1.5)
    floor = "its matmuls alone"
    yield Row("nearest", "s", figures["opchain"], floor, figures[floor], NEAR_FLOOR)


def footprint() -> Iterator[Row]:
    figures = medians(1, native("footprint"))
    yield Row("footprint: ready", "ms", figures["ready"], "limit", 100, 1)
    yield Row("footprint: idle RSS", "MiB", figures["resident"], "limit", 60, 1)
    yield Row("footprint: after an op", "MiB", figures["resident after an op"], "limit", 60, None)
    yield Row("footprint: idle CPU", "% of a core", figures["cpu"], "limit", 0.1, 1)


def main() -> None:
    workloads = {
        workload.__name__.replace("_", "-"): workload
        for workload in (
            chain,
            round_trip,
            round_trip_local,
            transfer_local,
            transfer_tcp,
            all_reduce_local,
            all_reduce_tcp,
            collectives,
            axpby,
            bias_gelu,
            first_call,
            node,
            matmul,
            nearest,
            train,
            gpt2,
            footprint,
            scale,
            sweep,
            files,
            commands,
        )
    }
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(workloads))
    parser.add_argument("--json", action="store_true", help="print one JSON list")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(workloads):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")

    rows = (row for name in arguments.names or workloads for row in workloads[name]())
    if arguments.json:
        print(json.dumps([asdict(row) | {"ratio": row.ratio, "met": row.met} for row in rows]))
    else:
        for row in rows:
            print(describe(row), flush=True)


if __name__ == "__main__":
    main()
