"""Makes fusion certain: a worker fuses only ops that are queued together."""

import contextlib
import time

import opchain as oc

_cpus = oc.Cluster.devices.fget
_cpu_beside = {}


def first_gpus(cluster):
    """In the place of `Cluster.devices`, for a run on GPUs."""
    _cpu_beside.update({cpu.address: cpu for cpu in _cpus(cluster)})
    return [gpu for gpu in cluster.gpus if gpu.name == "cuda:0"]


def launch(fusion, threads=2, *arguments):
    return oc.launch(1, threads=threads, arguments=[f"--fusion={fusion}", *arguments])


def endless(device):
    """A tensor that takes hours, and no memory, to broadcast and reduce."""
    return oc.broadcast_to(oc.asarray(1.0, device=device), (2**46,))


@contextlib.contextmanager
def queued_together(device):
    """The ops issued within it start only when all of them, and their frees, have arrived."""
    with oc.Scope() as blocker:
        # A GPU's op can't be cancelled.
        never = oc.sum(endless(_cpu_beside.get(device.address, device))).to_device(device)
    # This holds up the caller's chain until it fails, which the ops behind it survive.
    oc.negative(never)
    try:
        yield
        with oc.Scope():
            oc.asarray(0, device=device).item()
    finally:
        blocker.cancel()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)
