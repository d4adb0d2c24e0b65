"""opchain from Python: `workloads.py NAME` prints one JSON object of named samples."""

import functools
import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from chores import commands, files
from collectives import all_reduce, collectives
from decoding import decode_on_opchain
from launchers import launch_on
from measure import (
    ELEMENTS,
    EXPRESSIONS,
    SIZES,
    Samples,
    microseconds,
    rates,
    seconds_per_step,
    time_expression,
    time_first_calls,
)
from training import on_opchain
from transfers import transfers

import opchain as oc


def chain() -> Samples:
    def burst(steps: int) -> Any:
        x, y = oc.zeros(ELEMENTS, oc.float32), oc.ones(ELEMENTS, oc.float32)
        for _ in range(steps):
            x = x + y
        return x.numpy()

    with launch_on("tcp", 1, "--fusion=off"):
        return {"Python": rates(seconds_per_step(burst, 1_000_000))}


def round_trip(channel: str = "") -> Samples:
    def burst(steps: int) -> Any:
        x, y = oc.zeros(ELEMENTS, oc.float32), oc.ones(ELEMENTS, oc.float32)
        for _ in range(steps):
            x = x + y
            values = x.numpy()
        return values

    with launch_on(channel, 1):
        return {"Python": microseconds(seconds_per_step(burst, 2000, repeats=5))}


def expressions() -> Samples:
    """As a composite op, and as plain eager code, which the worker fuses by itself."""
    samples = {}
    with oc.launch(1, threads=1) as cluster:
        for (name, expression), size in itertools.product(EXPRESSIONS.items(), SIZES):
            eager = functools.partial(expression, oc)
            for how, evaluate in (("composite", oc.function(eager)), ("eager", eager)):
                samples[f"{how} {name} {size}"] = time_expression(
                    expression, size, oc.asarray, evaluate, lambda _: cluster.sync()
                )
    return samples


def first_call() -> Samples:
    with oc.launch(1, threads=1, arguments=["--kernel-cache", ""]):
        return {"opchain": time_first_calls(oc, oc.function)}


def coordinator() -> Samples:
    """As in scale.cc."""
    samples = {}
    for workers in (2, 8, 32, 128):
        with oc.launch(workers, threads=1) as cluster:
            group = oc.Group(cluster.devices)
            step = group.function(lambda _, state, rate: [each + rate for each in state])
            states = step(group.replicate([oc.zeros(ELEMENTS) for _ in range(8)]), 0.0)
            cluster.sync()
            start, steps = time.process_time(), 40_000 // workers
            for _ in range(steps):
                states = step(states, 1.0)
            cluster.sync()
            spent = time.process_time() - start
            if float(states[-1][-1][-1]) != steps:
                raise RuntimeError("wrong result: coordinator")
            samples[f"Python {workers}"] = microseconds([spent / steps / workers])
    return samples


if __name__ == "__main__":
    workloads: tuple[Callable[..., Samples], ...] = (
        chain,
        round_trip,
        expressions,
        first_call,
        on_opchain,
        decode_on_opchain,
        transfers,
        all_reduce,
        collectives,
        coordinator,
        files,
        commands,
    )
    print(json.dumps({each.__name__: each for each in workloads}[sys.argv[1]](*sys.argv[2:])))
