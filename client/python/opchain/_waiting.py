"""Scopes, and awaiting futures."""

import itertools
import weakref
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar

from . import _core

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_scope = _core._scope_variable()


class Scope:
    """A unit of work that can be synced, cancelled or given a deadline as a whole.

    The ops and fetches issued within `with scope:` run on chains of their own, beside other work.
    It follows `contextvars`, so it covers the tasks started within it and no others. Leaving it
    neither waits nor cancels, and it may be entered again.

    What is unfinished `timeout` seconds after its making fails with DeadlineExceededError.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self._chains = _core._Chains(timeout)

    def cancel(self) -> None:
        """Fails its unfinished ops, and all that depends on them, with CancelledError."""
        self._chains.cancel()

    def sync(self) -> None:
        """As `Cluster.sync`, for this scope's ops and failures only."""
        self._chains.sync()

    def __enter__(self) -> Self:
        _scope.set((self._chains, _scope.get()))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _scope.set(_scope.get()[1])


class _Waiters:
    """The tasks of one event loop that wait for futures. The loop holds it, as its reader."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self.loop = loop  # While this lives, no other loop can have that id.
        self.mailbox = _core._Mailbox()
        self.tokens = itertools.count()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.mailbox.fileno(), self.wake)

    def wake(self) -> None:
        for token in self.mailbox.take():
            waiter = self.waiting.get(token)
            if waiter is not None and not waiter.done():
                waiter.set_result(None)


_by_loop: "weakref.WeakValueDictionary[int, _Waiters]" = weakref.WeakValueDictionary()


async def resolve(future: _core.Future[T]) -> T:
    if not future.done():
        import asyncio  # It is slow to import, and most programs never get here.

        loop = asyncio.get_running_loop()
        if (waiters := _by_loop.get(id(loop))) is None:
            waiters = _by_loop[id(loop)] = _Waiters(loop)
        token = next(waiters.tokens)
        waiters.waiting[token] = loop.create_future()
        try:
            waiters.mailbox.watch(future, token)
            await waiters.waiting[token]
        finally:
            del waiters.waiting[token]
    return future.result()
