"""Sends and recvs that are stopped, which must leave later ones paired as they were meant."""

import contextlib
import threading

import numpy as np
import pytest

import opchain as oc

ONE = {"shape": (), "dtype": "int64"}


@pytest.fixture
def pair(workers):
    return oc.Group(workers.devices[:2], timeout=5)


def send(pair, value, tag=0):
    pair[0].send(oc.full((), value, device=pair[0].device), 1, tag)


def never(rank):
    """A tensor that only the end of its scope resolves."""
    return rank.recv(1 - rank.index, 99, **ONE)


def cancel(scope):
    scope.cancel()
    scope.sync()


def assert_in_step(pair, tag=0):
    send(pair, 7, tag)
    assert pair[1].recv(0, tag).item() == 7


def assert_cancelled(tensor):
    with pytest.raises(oc.CancelledError):
        tensor.item()


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("waiting", [False, True])
def test_a_stopped_recv_leaves_its_scopes_sends_of_other_tags(pair, traced, waiting):
    def receive(_):
        return pair[1].recv(0, 2, **ONE)

    outside = pair[1].recv(0, 1) if waiting else None
    with oc.Scope() as scope:
        (oc.function(receive) if traced else receive)(oc.ones(1, device=pair[1].device))
        pair[0].send(never(pair[0]), 1, 1)
    cancel(scope)
    assert_cancelled(outside if waiting else pair[1].recv(0, 1))
    assert_in_step(pair, 1)
    assert_in_step(pair, 2)


@pytest.mark.parametrize("any_rank", [False, True])
def test_a_stopped_recv_takes_only_one_of_its_scopes_sends(pair, any_rank):
    with oc.Scope() as scope:
        pair[1].recv_any() if any_rank else pair[1].recv(0)
        for _ in range(2):
            pair[0].send(never(pair[0]), 1)
    cancel(scope)
    assert_cancelled(pair[1].recv(0))
    assert_in_step(pair)


def test_a_stopped_function_takes_only_the_messages_that_it_has_not_received(pair):
    @oc.function
    def receive_three(_):
        pair[1].send(pair[1].recv(0, **ONE), 0)
        return never(pair[1]) + pair[1].recv(0, **ONE) + pair[1].recv(0, **ONE)

    with oc.Scope() as scope:
        receive_three(oc.ones(1, device=pair[1].device))
        send(pair, 1)
        assert pair[0].recv(1).item() == 1
        for _ in range(3):
            pair[0].send(never(pair[0]), 1)
    cancel(scope)
    assert_cancelled(pair[1].recv(0))
    assert_in_step(pair)


@pytest.mark.parametrize("traced", [False, True])
def test_a_later_recv_does_not_take_the_message_of_one_that_is_slow_to_stop(pair, traced):
    def receive(_):
        return pair[1].recv(0, **ONE)

    x = oc.ones(1, oc.float32, device=pair[1].device)
    with oc.Scope() as scope:
        send(pair, 1)
        oc.sum(oc.broadcast_to(x, (2**50,)))
        for _ in range(2000):
            x + x
        (oc.function(receive) if traced else receive)(x)
    pair.barrier()
    pair[1].history()
    scope.cancel()
    later = pair[1].recv(0)
    send(pair, 2)
    assert later.item() == 2


def test_a_send_that_is_slow_to_stop_keeps_its_place(pair):
    x = oc.ones(1, oc.float32, device=pair[0].device)
    with oc.Scope() as scope:
        oc.sum(oc.broadcast_to(x, (2**50,)))
        for _ in range(2000):
            x + x
        pair[0].send(x, 1)
    pair[0].history()
    scope.cancel()
    send(pair, 2)
    assert_cancelled(pair[1].recv(0))
    assert pair[1].recv(0).item() == 2


def test_a_cancelled_call_on_the_group_with_messages_in_a_loop_leaves_none(pair):
    @pair.function
    def stream(rank, x):
        def body(n):
            if rank.index == 1:
                return n + rank.recv(0, **ONE)
            rank.send(x, 1)
            return n + 1

        return oc.while_loop(lambda n: n < 3, body, 0 * x)

    ones = pair.replicate(np.ones((), "int64"))
    with oc.Scope() as scope:
        stream([ones[0], never(pair[1])])[0].item()
    cancel(scope)
    assert [each.item() for each in stream(ones)] == [3, 3]
    assert_in_step(pair)


def passing(pair, source):
    @pair.function
    def step(rank, x):
        if rank.index != source:
            return rank.recv(source, **ONE)
        rank.send(x, 1 - source)
        return x

    return step


def test_a_call_does_not_get_the_message_that_came_too_late_for_the_one_before(workers):
    pair = oc.Group(workers.devices[:2], timeout=0.5)
    gate = oc.Group(workers.devices[:2])
    step = passing(pair, 0)
    first = step([gate[0].recv(1, **ONE), oc.zeros((), "int64", device=pair[1].device)])
    with pytest.raises(oc.DeadlineExceededError):
        first[1].item()
    gate[1].send(oc.full((), 1, device=pair[1].device), 0)
    assert step(pair.replicate(np.full((), 2)))[1].item() == 2


def test_a_call_that_timed_out_leaves_a_send_of_one_rank_to_the_next(workers):
    pair = oc.Group(workers.devices[:2], timeout=0.5)
    fed = pair.function(lambda rank, x: rank.recv(0, **ONE) if rank.index == 1 else x)
    ones = pair.replicate(np.ones((), "int64"))
    with pytest.raises(oc.DeadlineExceededError):
        fed(ones)[1].item()
    send(pair, 2)
    assert fed(ones)[1].item() == 2


def test_a_call_that_timed_out_leaves_the_messages_of_later_calls(workers):
    pair = oc.Group(workers.devices[:2], timeout=0.5)
    starved = pair.function(lambda rank, x: rank.recv(0, **ONE) if rank.index == 1 else x)
    with pytest.raises(oc.DeadlineExceededError):
        starved(pair.replicate(np.ones((), "int64")))[1].item()
    step = passing(pair, 0)
    assert [step(pair.replicate(np.full((), n)))[1].item() for n in (2, 3)] == [2, 3]


def test_a_stopped_recv_does_not_overtake_an_older_one(pair):
    outside = pair[1].recv(0)
    pair[1].history()
    with oc.Scope() as scope:
        pair[1].recv(0)
        pair[0].send(never(pair[0]), 1)
    cancel(scope)
    assert_cancelled(outside)
    assert_in_step(pair)


@pytest.mark.parametrize("source", [0, 1])
@pytest.mark.parametrize("ending", ["deadline", "cancel"])
def test_a_scope_that_ends_amid_calls_on_the_group_leaves_no_message(pair, source, ending):
    step = passing(pair, source)
    ones, twos = (pair.replicate(np.full((), n)) for n in (1, 2))
    step(ones)
    for _ in range(40):
        scope = oc.Scope(0.002 if ending == "deadline" else None)
        if ending == "cancel":
            threading.Timer(0.002, scope.cancel).start()
        with scope, pytest.raises((oc.DeadlineExceededError, oc.CancelledError)):
            while True:
                step(ones)
        with contextlib.suppress(oc.DeadlineExceededError):
            scope.sync()
        assert step(twos)[1 - source].item() == 2
