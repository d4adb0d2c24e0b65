"""What a job does besides computing: files, and an operator's commands."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measure import Samples

import opchain as oc


def milliseconds(work: Callable[[], Any]) -> list[float]:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1e3)
    return times[2:]


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def synced(save: Callable[[Path], Any], path: Path) -> None:
    """A save that is as durable as opchain's."""
    new = path.with_stem("new")
    save(new)
    sync(new)
    new.replace(path)
    sync(path.parent)


def read_part(path: Path, index: Any) -> Any:
    return np.load(path, mmap_mode="r")[index].copy()


def time_files(cluster: oc.Cluster, path: Path, arrays: Any, size: str) -> Samples:
    from safetensors.numpy import load_file, save_file

    many = isinstance(arrays, dict)
    tensors = {k: oc.asarray(v) for k, v in arrays.items()} if many else oc.asarray(arrays)
    write = (lambda to: save_file(arrays, to)) if many else (lambda to: np.save(to, arrays))
    label = f"{path.suffix} {size}"
    samples = {f"peer: save {label}": milliseconds(lambda: synced(write, path))}
    samples[f"peer: load {label}"] = milliseconds(lambda: (load_file if many else np.load)(path))
    parts = {} if many else {"rows": np.s_[1::2], "columns": np.s_[:, 3:9]}
    for name, index in parts.items():
        samples[f"peer: load {name} {label}"] = milliseconds(partial(read_part, path, index))

    def load(disk: Any, index: Any) -> None:
        disk.load(path, index=index)
        cluster.sync()

    disk: Any
    for who, disk in (("client", oc), ("worker", cluster.devices[0])):
        samples[f"{who}: save {label}"] = milliseconds(partial(disk.save, path, tensors))
        samples[f"{who}: load {label}"] = milliseconds(partial(load, disk, ...))
        for name, index in parts.items():
            samples[f"{who}: load {name} {label}"] = milliseconds(partial(load, disk, index))
        loaded = disk.load(path)
        if not np.array_equal(*((each["w0"] if many else each) for each in (loaded, arrays))):
            raise RuntimeError(f"wrong result: {label}")
    return samples


def files() -> Samples:
    random = np.random.default_rng(0)
    samples: Samples = {}
    with tempfile.TemporaryDirectory() as folder, oc.launch(1, data_dir=folder) as cluster:
        for size, shape in (("7x11", (7, 11)), ("6007x7013", (6007, 7013))):
            x = random.random(shape, "float32")
            samples |= time_files(cluster, Path(folder, "x.npy"), x, size)
        for count, shape in ((2003, (7, 11)), (53, (701, 1013))):
            arrays = {f"w{n}": random.random(shape, "float32") for n in range(count)}
            size = f"{count} of {shape[0]}x{shape[1]}"
            samples |= time_files(cluster, Path(folder, "x.safetensors"), arrays, size)
    return samples


COMMANDS = (
    *(
        "status",
        "session list",
        "why",
        "job list",
        "top --count 1 --interval 100ms",
        "trace --duration 10ms -o t.json",
    ),
    *("object list", "object list --sort size --limit 10", "object inspect x"),
    *("object get x -o x.npy", "object put x.npy --name y"),
)


def commands() -> Samples:
    samples = {}
    with tempfile.TemporaryDirectory() as folder, oc.launch(1) as cluster:
        program = Path(oc.__file__).parent / "bin/opchainctl"
        tool = [str(program), "--worker", cluster.devices[0].address]
        for objects, shape in ((10, (7, 11)), (1_000_000, (6007, 7013))):
            x = oc.ones(3)
            live = [x + 1 for _ in range(objects)]
            oc.publish("x", oc.ones(shape, oc.float32)).result()
            for command in COMMANDS:
                run = partial(
                    subprocess.run,
                    [*tool, *command.split()],
                    cwd=folder,
                    capture_output=True,
                    check=True,
                )
                samples[f"{command}, {len(live):,} objects"] = milliseconds(run)
    return samples
