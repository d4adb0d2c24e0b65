"""Runs workloads beside their peers and floors, and prints medians with ratios to the targets."""

import argparse
import functools
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from measure import SIZES, Samples

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "build/release/bin"


@dataclass
class Row:
    """opchain's figure against a peer's, a floor or a fixed limit."""

    name: str
    unit: str
    opchain: float
    against: str
    reference: float
    # How many times better opchain must be; None where the figure is only for the record.
    target: float | None
    more_is_better: bool = False

    @property
    def ratio(self) -> float:
        ours, theirs = self.opchain, self.reference
        return ours / theirs if self.more_is_better else theirs / ours

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target


def last_line(*command: str | Path) -> str:
    # These would hold NumPy's OpenBLAS to an older processor's kernels.
    environment = {key: value for key, value in os.environ.items() if "OPENBLAS" not in key}
    environment["PYTHONPATH"] = str(PROGRAMS.parent / "python")
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout.splitlines()[-1]


def native(name: str) -> Callable[[], Samples]:
    return lambda: json.loads(last_line(PROGRAMS / "opchain_bench", name))


def python(name: str) -> Callable[[], Samples]:
    interpreter = HERE.parent / "build/python/bin/python"
    return lambda: json.loads(last_line(interpreter, HERE / "workloads.py", name))


def peer(name: str) -> Callable[[], Samples]:
    return lambda: json.loads(last_line(sys.executable, HERE / "peers.py", name))


def medians(rounds: int, *contenders: Callable[[], Samples]) -> dict[str, float]:
    """The contenders take turns, so that a machine's drift falls on all of them."""
    samples: Samples = defaultdict(list)
    for _ in range(rounds):
        for contender in contenders:
            for label, values in contender().items():
                samples[label] += values
    return {label: median(values) for label, values in samples.items()}


def chain() -> Iterator[Row]:
    figures = medians(3, native("chain"), python("chain"), peer("torch_chain"))
    torch = "local PyTorch eager"
    for name, label, target in (("chain, C++", "opchain", 2), ("chain, Python", "Python", 1)):
        yield Row(name, "ops/s", figures[label], torch, figures[torch], target, more_is_better=True)


def round_trip() -> Iterator[Row]:
    peers = peer("torch_rpc_round_trip"), peer("ray_round_trip")
    figures = medians(3, native("round-trip"), python("round_trip"), native("grpc-ping"), *peers)
    targets = {"gRPC ping": 1 / 1.5, "Ray Compiled Graph": 3, "PyTorch RPC": 3}
    for name, label in (("round-trip, C++", "opchain"), ("round-trip, Python", "Python")):
        for against, target in targets.items():
            yield Row(name, "µs", figures[label], against, figures[against], target)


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


def train() -> Iterator[Row]:
    figures = medians(2, python("on_opchain"), peer("on_torch"))
    gap = max(abs(figures[f"opchain loss {n}"] - figures[f"PyTorch loss {n}"]) for n in range(20))
    ours, theirs = figures["opchain"], figures["PyTorch"]
    yield Row("train, one worker", "steps/s", ours, "one PyTorch process", theirs, None, True)
    yield Row("train: 20 losses", "from PyTorch's", max(gap, 1e-9), "limit", 1e-4, 1)


def matmul() -> Iterator[Row]:
    figures = medians(2, native("matmul"))
    for shape in (label.split()[1] for label in figures if label.startswith("opchain")):
        way = max("sgemm", "primitive", key=lambda name: figures[f"{name} {shape}"])
        ours, theirs = figures[f"opchain {shape}"], figures[f"{way} {shape}"]
        yield Row(f"matmul {shape}", "GFLOP/s", ours, f"oneDNN {way}", theirs, 0.95, True)


def run_demo() -> Samples:
    numbers = re.findall(r"[\d.]+", last_line(PROGRAMS / "nearest"))
    return {"opchain correct": [float(numbers[0])], "opchain": [float(numbers[3])]}


def nearest() -> Iterator[Row]:
    figures = medians(3, run_demo, peer("numpy_nearest"), native("nearest-floor"))
    if figures["opchain correct"] != figures["NumPy correct"]:
        sys.exit(f"nearest: the results differ: {figures}")
    yield Row("nearest", "s", figures["opchain"], "NumPy", figures["NumPy"], 1.5)
    # Where the first target lies beyond the floor, this one stands in for it.
    floor = "its matmuls alone"
    yield Row("nearest", "s", figures["opchain"], floor, figures[floor], 1 / 1.15)


def footprint() -> Iterator[Row]:
    figures = medians(1, native("footprint"))
    yield Row("footprint: ready", "ms", figures["ready"], "limit", 100, 1)
    yield Row("footprint: idle RSS", "MiB", figures["resident"], "limit", 60, 1)
    yield Row("footprint: after an op", "MiB", figures["resident after an op"], "limit", 60, None)
    yield Row("footprint: idle CPU", "% of a core", figures["cpu"], "limit", 0.1, 1)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def describe(row: Row) -> str:
    verdict = {None: "", True: "met", False: "MISSED"}[row.met]
    target = "" if row.target is None else f"target {row.target:.2f}x"
    ours, theirs = f"{figure(row.opchain)} {row.unit}", f"{row.against} {figure(row.reference)}"
    return f"{row.name:28}{ours:24}{theirs:32}{row.ratio:6.2f}x  {target:14}{verdict}".rstrip()


def main() -> None:
    workloads = {
        workload.__name__.replace("_", "-"): workload
        for workload in (
            chain,
            round_trip,
            axpby,
            bias_gelu,
            first_call,
            node,
            matmul,
            nearest,
            train,
            footprint,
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
