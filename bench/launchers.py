"""Starts each contender's processes, on loopback only and with telemetry off."""

import contextlib
import gc
import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any

from measure import Samples


def launch_on(channel: str, workers: int = 2, *flags: str) -> Any:
    """Over loopback TCP, or if `channel` is empty, with the default settings."""
    import opchain as oc

    flags += (f"--channel={channel}",) if channel else ()
    return oc.launch(workers, tcp=bool(channel), arguments=flags)


def start_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    ray.init(include_dashboard=False, resources={"TPU": 0}, _node_ip_address="127.0.0.1")
    return ray


@contextlib.contextmanager
def other_ranks(ranks: int, work: Callable[..., Any], *arguments: Any) -> Iterator[None]:
    """Runs `work(rank, *arguments)` in a process for each of PyTorch's ranks but the first."""
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    spawn = multiprocessing.get_context("spawn")
    others = [
        spawn.Process(target=work, args=(rank, *arguments), daemon=True) for rank in range(1, ranks)
    ]
    for other in others:
        other.start()
    yield
    for other in others:
        other.join()
        if other.exitcode != 0:
            raise RuntimeError(f"a rank exited with {other.exitcode}")


def join_rpc(rank: int, ranks: int, channel: str) -> Any:
    from torch.distributed import rpc

    only_tcp = {"_transports": ["uv"], "_channels": [channel]} if channel else {}
    options = rpc.TensorPipeRpcBackendOptions(**only_tcp)
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=ranks, rpc_backend_options=options)
    return rpc


def serve_rpc(rank: int, ranks: int, channel: str) -> None:
    join_rpc(rank, ranks, channel).shutdown()


@contextlib.contextmanager
def rpc_ranks(ranks: int, channel: str = "") -> Iterator[None]:
    """This process is rank0 of PyTorch RPC. Naming a TensorPipe `channel` holds it to TCP."""
    with other_ranks(ranks, serve_rpc, ranks, channel):
        rpc = join_rpc(0, ranks, channel)
        yield
        rpc.shutdown()


def as_gloo_rank(rank: int, work: Callable[[int], Samples]) -> Samples:
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
    samples = work(rank)
    # Whatever still refers to the group at exit makes PyTorch abort.
    gc.collect()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return samples


def on_gloo_ranks(work: Callable[[int], Samples]) -> Samples:
    """Runs `work(rank)` in two one-thread processes, and gives the first's samples."""
    with other_ranks(2, as_gloo_rank, work):
        return as_gloo_rank(0, work)
