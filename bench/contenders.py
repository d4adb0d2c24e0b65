"""Runs each side of a benchmark in a process of its own, and gathers the samples."""

import functools
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

from measure import Samples

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "build/release/bin"

Contender = Callable[[], Samples]


def output(*command: str | Path) -> list[str]:
    # These would hold NumPy's OpenBLAS to an older processor's kernels.
    environment = {key: value for key, value in os.environ.items() if "OPENBLAS" not in key}
    environment["PYTHONPATH"] = f"{PROGRAMS.parent}/python:{HERE.parent}/examples"
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout.splitlines()


def contender(*command: str | Path) -> Contender:
    return lambda: json.loads(output(*command)[-1])


def native(*arguments: str) -> Contender:
    return contender(PROGRAMS / "opchain_bench", *arguments)


def python(*arguments: str) -> Contender:
    return contender(HERE.parent / "build/python/bin/python", HERE / "workloads.py", *arguments)


def peer(*arguments: str) -> Contender:
    return contender(sys.executable, HERE / "peers.py", *arguments)


@functools.cache
def mpi_program() -> Path:
    program = PROGRAMS / "opchain_bench_mpi"
    output("mpicc", "-O2", "-o", program, HERE / "mpi.c")
    return program


def open_mpi(cases: Iterable[tuple[str, int]], ranks: int = 2, tcp: bool = False) -> Contender:
    """Each case is a collective's name and a size in bytes."""
    settings = {"pml": "ob1", "btl": "self,tcp" if tcp else "self,vader"}
    settings |= {"btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    if ranks > min(2, len(os.sched_getaffinity(0))):
        command += ["--bind-to", "none"]
        settings["mpi_yield_when_idle"] = "1"
    command += [word for setting in settings.items() for word in ("--mca", *setting)]
    return contender(*command, mpi_program(), *(str(word) for case in cases for word in case))


def medians(rounds: int, *contenders: Contender) -> dict[str, float]:
    """The contenders take turns, so that a machine's drift falls on all of them.

    Times that are labelled "NAME/WAY" are of several ways to do one thing, and NAME gets the least.
    """
    samples: Samples = defaultdict(list)
    for _ in range(rounds):
        for run in contenders:
            for label, values in run().items():
                samples[label] += values
    ways = defaultdict(list)
    for label, values in samples.items():
        ways[label if ": " in label else label.partition("/")[0]].append(median(values))
    return {name: min(figures) for name, figures in ways.items()}
