"""The rows of the workloads that move data between processes."""

import itertools
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from statistics import median

from contenders import PROGRAMS, Contender, medians, native, open_mpi, output, peer, python
from decoding import encoded_prompts
from measure import ALL_REDUCE_BYTES, COLLECTIVE_BYTES, KIB, MIB, Samples
from rows import NEAR_FLOOR, Row
from training import CHECKED

LANGUAGES = ("C++", "Python")
# "across" is from worker to worker, and only "down" reads what it gets.
WAYS = ("up", "down", "across")
BUFFER = "into a buffer"
ALL_REDUCES = [("all_reduce", size) for size in ALL_REDUCE_BYTES]


def rate(name: str, ours: float, against: str, theirs: float, target: float | None = None) -> Row:
    return Row(name, "GB/s", ours, against, theirs, target, more_is_better=True)


def transfer_floor(floor: str, way: str) -> str:
    return f"{floor}, then read" if way == "down" else floor


def transfer_local() -> Iterator[Row]:
    ours = native("transfer-local"), python("transfers")
    figures = medians(2, *ours, native("memcpy-floor"), peer("ray_transfers"))
    # PyTorch RPC's parallel sockets can beat the channel that it picks for one host.
    default, sockets = (medians(1, peer("rpc_transfers", channel)) for channel in ("", "mpt_uv"))
    figures |= {label: max(speed, sockets[label]) for label, speed in default.items()}
    for way, language in itertools.product((*WAYS, BUFFER), LANGUAGES):
        name, speed = f"transfer-local {way}, {language}", figures[f"{language} {way}"]
        if way != BUFFER:
            for against in ("Ray", "PyTorch RPC"):
                yield rate(name, speed, against, figures[f"{against} {way}"], 2)
        floor = transfer_floor("memcpy", way)
        yield rate(name, speed, floor, figures[floor], 0.8 if way == BUFFER else NEAR_FLOOR)


def transfer_tcp() -> Iterator[Row]:
    figures = medians(2, native("transfer-tcp"), python("transfers", "tcp"), native("socket-floor"))
    figures |= medians(1, peer("rpc_transfers", "mpt_uv"))
    grpc = medians(1, native("transfer-grpc"))
    for way in (*WAYS, BUFFER):
        floor = transfer_floor("raw socket", way)
        for language in LANGUAGES:
            name, speed = f"transfer-tcp {way}, {language}", figures[f"{language} {way}"]
            yield rate(name, speed, floor, figures[floor], 0.9)
            if way != BUFFER:
                yield rate(name, speed, "PyTorch RPC", figures[f"PyTorch RPC {way}"])
        yield rate(f"transfer-tcp {way}, C++ on gRPC", grpc[f"C++ {way}"], floor, figures[floor])
    yield from transfer_tls()


def transfer_tls() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        output(PROGRAMS / "opchainctl", "credentials", "create", folder, "--node", "w=127.0.0.1")
        node = f"{folder}/nodes/w"
        figures = medians(2, native("transfer-tcp", node), native("openssl-floor", node))
        grpc = medians(1, native("transfer-grpc", node))
    for way in (*WAYS, BUFFER):
        name, floor = f"transfer-tcp {way}, C++", transfer_floor("bare OpenSSL", way)
        yield rate(f"{name} on TLS", figures[f"C++ {way}"], floor, figures[floor])
        yield rate(f"{name} on gRPC, TLS", grpc[f"C++ {way}"], floor, figures[floor])


def in_units(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def all_reduce_rows(
    workload: str, figures: dict[str, float], small: float, large: float
) -> Iterator[Row]:
    """The targets are `small` against Open MPI at 1 KiB, and `large` against both peers above."""
    for size, language in itertools.product(ALL_REDUCE_BYTES, LANGUAGES):
        name = f"{workload} {in_units(size)}, {language}"
        ours, dependent = (
            figures[f"{language} {how} {size}"] for how in ("all_reduce", "dependent")
        )
        mpi, gloo = (figures[f"{who} all_reduce {size}"] for who in ("Open MPI", "Gloo"))
        yield Row(name, "µs", ours, "Open MPI", mpi, large if size >= MIB else small)
        yield Row(name, "µs", ours, "Gloo", gloo, large if size >= MIB else None)
        if floor := figures.get(f"floor {size}"):
            yield Row(
                name, "µs", ours, "bare shared memory", floor, NEAR_FLOOR if size >= MIB else None
            )
        yield Row(f"{name}, dependent", "µs", dependent, "Open MPI", mpi, None)
        if looped := figures.get(f"{language} function {size}"):
            yield Row(f"{name}, dependent in a function", "µs", looped, "Open MPI", mpi, None)


def all_reduce_local() -> Iterator[Row]:
    ours = native("all-reduce-local"), python("all_reduce")
    figures = medians(2, *ours, open_mpi(ALL_REDUCES), native("all-reduce-floor"))
    figures |= medians(1, peer("gloo_all_reduce"))
    return all_reduce_rows("all-reduce-local", figures, small=1 / 2, large=2)


def all_reduce_tcp() -> Iterator[Row]:
    ours = native("all-reduce-tcp"), python("all_reduce", "tcp")
    figures = medians(2, *ours, open_mpi(ALL_REDUCES, tcp=True))
    figures |= medians(1, peer("gloo_all_reduce"))
    return all_reduce_rows("all-reduce-tcp", figures, small=1 / 3, large=1)


def against_mpi(
    cases: list[tuple[str, int]], ranks: int, ours: dict[str, Contender]
) -> Iterator[Row]:
    figures = medians(1, *ours.values(), open_mpi(cases, ranks))
    for (kind, size), language in itertools.product(cases, ours):
        name = f"{kind} {in_units(size)}" if size else kind
        own, theirs = (figures[f"{who} {kind} {size}"] for who in (language, "Open MPI"))
        yield Row(f"{name}, {ranks} ranks, {language}", "µs", own, "Open MPI", theirs, None)


def collectives() -> Iterator[Row]:
    rooted = ("reduce", "broadcast", "gather", "scatter")
    kinds = (*rooted, "all_gather", "reduce_scatter", "all_to_all", "send+recv")
    cases = [*itertools.product(kinds, COLLECTIVE_BYTES), ("barrier", 0)]
    yield from against_mpi(
        cases, 2, {"C++": native("collectives"), "Python": python("collectives")}
    )
    yield from against_mpi(ALL_REDUCES[:2], 8, {"C++": native("all-reduce-crowded")})


def train_demo() -> Samples:
    lines = "\n".join(output(PROGRAMS / "train", "--epochs", "3"))
    epochs = re.findall(r"test accuracy ([\d.]+)%, [\d.]+ s, ([\d.]+) steps/s", lines)
    if len(epochs) != 3 or float(epochs[-1][0]) < 80:
        sys.exit(f"train: the demo didn't learn:\n{lines}")
    # The first epoch traces and compiles.
    return {"C++": [float(speed) for _, speed in epochs[1:]]}


def train() -> Iterator[Row]:
    figures = medians(2, train_demo, python("on_opchain"), peer("on_ddp"), peer("on_torch"))

    def gap(who: str) -> float:
        return max(
            abs(figures[f"{who} loss {n}"] - figures[f"PyTorch loss {n}"]) for n in range(CHECKED)
        )

    if not gap("DDP") < 1e-3:
        sys.exit(f"train: DDP's losses differ from one process's by {gap('DDP')}")
    for language in LANGUAGES:
        name, ours = f"train, {language}", figures[language]
        yield Row(name, "steps/s", ours, "PyTorch DDP", figures["DDP"], 5, True)
        yield Row(name, "steps/s", ours, "one PyTorch process", figures["PyTorch"], 2, True)
    yield Row(
        f"train: {CHECKED} losses", "from PyTorch's", max(gap("Python"), 1e-9), "limit", 1e-4, 1
    )


def gpt2() -> Iterator[Row]:
    prompts = json.dumps(encoded_prompts())
    reference = peer("decode_on_transformers", prompts)()

    def checked(who: str, contender: Contender) -> Contender:
        def run() -> Samples:
            samples = contender()
            for label in (label for label in reference if label.startswith("tokens")):
                if samples.pop(label) != reference[label]:
                    sys.exit(f"gpt2: {who} and transformers differ in {label}")
            return samples

        return run

    one, two, three = (
        checked(f"opchain on {workers}", python("decode_on_opchain", prompts, workers))
        for workers in "123"
    )
    peers = [checked(name, peer(f"decode_on_{name}", prompts)) for name in ("torch", "gloo")]
    figures = medians(2, two, *peers, native("gpt2-floor"))
    figures["transformers"] = median(reference["transformers"])
    for against, label, target in (
        ("PyTorch on Gloo", "Gloo", 3),
        ("one PyTorch process", "PyTorch", 1.25),
        ("transformers", "transformers", None),
        ("reading the weights", "floor", None),
    ):
        yield Row("gpt2", "tokens/s", figures["opchain"], against, figures[label], target, True)
    for name, contender in (("gpt2, 1 worker", one), ("gpt2, 3 workers", three)):
        ours = medians(1, contender)["opchain"]
        yield Row(name, "tokens/s", ours, "one PyTorch process", figures["PyTorch"], None, True)
