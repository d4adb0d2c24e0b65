"""Starting and joining workers, and which of them a tensor goes to by default."""

import atexit
import os
import sys
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, Self

from . import _core
from ._core import Device, Tensor
from ._errors import DTypeError, Error, InvalidArgumentError, WorkerLostError
from ._types import PathLike

# In the order of their opening. A cluster stays open until it is closed or the program exits.
_open: list["Cluster"] = []
# Those of this thread's or task's `with` statements, innermost last.
_entered: ContextVar[tuple["Cluster", ...]] = ContextVar("opchain.clusters", default=())
_opening_default = threading.RLock()


class Drain(NamedTuple):
    """A worker that an operator is emptying. It works as usual until its time is up."""

    address: str
    devices: list[Device]
    """Its CPU, then its GPUs."""
    time_left: float | None
    """Seconds until its tensors fail with `DrainingError`, or None if there is no deadline."""


class Cluster:
    """A job's sessions on a set of workers, from `launch` or `connect`.

    Leaving a `with` statement closes it, and abandons unfinished work if there is an exception.
    """

    def __init__(self, sessions: _core._Sessions) -> None:
        self._sessions = sessions
        _open.append(self)

    @property
    def devices(self) -> list[Device]:
        """The CPU of each worker that isn't known to be lost, in the order that they were added."""
        return self._sessions.devices()

    @property
    def gpus(self) -> list[Device]:
        """Their GPUs. A program moves to one by using it in the place of a CPU."""
        return self._sessions.gpus()

    @property
    def draining(self) -> list[Drain]:
        """The workers to move tensors away from, and then to `remove`."""
        return self._sessions.draining()

    def add(self, address: str) -> list[Device]:
        """Joins one more worker, or a lost one again, and returns its `devices`.

        With all:NAME, it does so for each worker of that name that isn't a live member yet.
        """
        return self._sessions.add(address)

    def remove(self, address: str) -> None:
        """Waits for that worker's ops, and closes its session."""
        self._sessions.remove(address)

    def lookup(self, name: str) -> Tensor:
        """The tensor that the first worker to know `name` has published."""
        return self._sessions.lookup(name)

    def sync(self) -> None:
        """Waits for every op so far, and raises any failure that nothing has raised yet."""
        self._sessions.sync()

    def close(self) -> None:
        """As `sync`, then closes the sessions and stops launched workers, also if that raises."""
        try:
            self._sessions.close()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Closes at once. Unfinished work is dropped, and no failure is raised."""
        self._sessions.abandon()
        if self in _open:
            _open.remove(self)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _entered.set(tuple(cluster for cluster in _entered.get() if cluster is not self))
        if exception is None:
            self.close()
        else:
            self.abandon()

    def __repr__(self) -> str:
        return f"<Cluster of {self.devices}>" if self in _open else "<Cluster, closed>"


def _bytes(size: int | str | None) -> int:
    return (
        0 if size is None else _core._parse_bytes(size if isinstance(size, str) else str(int(size)))
    )


def _session(
    token_file: PathLike | None,
    credentials: PathLike | None,
    job_name: str | None,
    lease: float,
    timeout: float,
    memory_quota: int | str | None,
    rejoin: bool = False,
) -> _core._SessionOptions:
    if not 0.1 <= lease <= 86_400:
        raise InvalidArgumentError(f"a lease lasts 0.1 to 86400 seconds, not {lease}")
    name = job_name or (os.path.basename(sys.argv[0]) if sys.argv else "") or "python"
    name = name.encode(errors="backslashreplace").decode()
    return _core._SessionOptions(
        token_file, credentials, name, lease, timeout, _bytes(memory_quota), rejoin
    )


def connect(
    addresses: str | Sequence[str] = (),
    *,
    token_file: PathLike | None = None,
    credentials: PathLike | None = None,
    job_name: str | None = None,
    lease: float = 30,
    timeout: float = 5,
    memory_quota: int | str | None = None,
    rejoin: bool = False,
) -> Cluster:
    """Opens a session on each standing worker, or on none.

    An address is unix:PATH, host:port or [v6]:port. NAME@host:port expects NAME in the worker's
    certificate, and all:NAME:port is a worker at each of NAME's addresses. With none,
    OPCHAIN_WORKERS is used, and then the default socket.

    The folder `credentials`, or else OPCHAIN_CREDENTIALS, turns TLS on for TCP. TCP also needs a
    token: from `token_file`, `credentials`, OPCHAIN_TOKEN_FILE or OPCHAIN_CREDENTIALS, in that
    order.

    A worker that is silent for `lease` seconds is lost, and one that is starting has `timeout`
    seconds to answer. `memory_quota`, in bytes or such as "2GiB", bounds this job's tensors on each
    worker. With `rejoin`, a worker that was lost or drained is dialled in the background, and is
    in `devices` again once it answers.
    """
    listed = [addresses] if isinstance(addresses, str) else addresses
    session = _session(token_file, credentials, job_name, lease, timeout, memory_quota, rejoin)
    return Cluster(_core._open_sessions(listed, session))


def launch(
    workers: int = 1,
    *,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    data_dir: PathLike | None = None,
    tcp: bool = False,
    arguments: Sequence[str] = (),
    program: PathLike | None = None,
    job_name: str | None = None,
    lease: float = 30,
    memory_quota: int | str | None = None,
) -> Cluster:
    """Starts local workers, which end with the cluster or with this process, however it dies.

    `threads` and `memory_limit` are for each; by default they divide the machine. `data_dir` is
    where `Device.load` and `Device.save` work. `tcp` means loopback instead of Unix sockets, and
    `arguments` are more flags for each `opchaind`. The rest are as for `connect`.
    """
    if workers < 1 or (threads is not None and threads < 1):
        raise InvalidArgumentError("launch: it needs at least one worker and one thread")
    sessions = _core._start_workers(
        workers,
        threads or 0,
        _bytes(memory_limit),
        data_dir,
        tcp,
        program or Path(__file__).parent / "bin" / "opchaind",
        arguments,
        _session(None, None, job_name, lease, 5, memory_quota),
    )
    return Cluster(sessions)


def default_cluster() -> Cluster:
    """The innermost open cluster. If there is none, this opens one.

    That is the one of this thread's or task's innermost `with`, or else the last one opened. A new
    one is of OPCHAIN_WORKERS, or else of one local worker.
    """
    for cluster in reversed(_entered.get()):
        if cluster in _open:
            return cluster
    with _opening_default:
        if latest := _open[-1:]:
            return latest[0]
        return connect() if os.environ.get("OPCHAIN_WORKERS") else launch(1)


def default_device() -> Device:
    """Where a tensor goes without `device=`: the first device of `default_cluster()`.

    In a function that is being traced, it is the device of that function's tensors.
    """
    if traced := _core._trace_device():
        return traced
    if devices := default_cluster().devices:
        return devices[0]
    error = WorkerLostError("the cluster has no worker left")
    error.code = "worker_lost"
    raise error


def as_device(given: object) -> Device:
    if given is None:
        return default_device()
    if not isinstance(given, Device):
        raise DTypeError(f"{given!r} is not a device; take one from cluster.devices or x.device")
    return given


def _renew_lock() -> None:
    global _opening_default
    _opening_default = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@atexit.register
def _close_all() -> None:
    # The interpreter keeps this for an exception that ended the program, or one typed at a prompt.
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    for cluster in _open[::-1]:
        try:
            cluster.abandon() if crashed else cluster.close()
        except Error as error:
            print(f"opchain: a failure went unseen: {error}", file=sys.stderr)
