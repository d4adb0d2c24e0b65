"""Failures that could leave a group's ranks out of step, or waiting for each other."""

import numpy as np
import pytest

import opchain as oc

MIB = 1 << 20


@pytest.fixture
def pair(workers):
    return oc.Group(workers.devices[:2], timeout=20)


def conditions(pair):
    """True on rank 1, and a failure on rank 0."""
    return [oc.ones((), "int64", device=rank.device) // rank.index > 0 for rank in pair]


def test_a_skipped_branch_does_not_pair_later_collectives_wrongly(pair):
    @pair.function
    def step(rank, condition, x):
        first = oc.cond(condition, lambda: rank.all_reduce(x), lambda: x)
        return first, rank.all_reduce(100 * x)

    x = pair.replicate(np.ones(1))
    for results in step(conditions(pair), x):
        for result in results:
            with pytest.raises(ZeroDivisionError):
                result.item()
    assert pair.all_reduce(x)[1].item() == 2


def test_a_skipped_send_fails_its_recv_at_once(pair):
    @pair.function
    def step(rank, condition, x):
        if rank.index == 1:
            return rank.recv(0, shape=x.shape, dtype=x.dtype)
        return oc.cond(condition, lambda: (rank.send(x, 1), x)[1], lambda: x)

    for result in step(conditions(pair), pair.replicate(np.ones(1))):
        with pytest.raises(ZeroDivisionError):
            result.item()


def test_a_missing_collective_is_noticed_while_a_send_is_pending(pair):
    @pair.function
    def step(rank, x):
        y = rank.all_reduce(x)
        if rank.index == 0:
            rank.send(y, 1)
            return y
        return rank.all_reduce(y) + rank.recv(0, shape=x.shape, dtype=x.dtype)

    with pytest.raises(ValueError, match="has no such call"):
        step(pair.replicate(np.ones(1)))[1].item()


@pytest.mark.parametrize("traced", [False, True])
def test_a_recv_without_memory_still_takes_its_message(traced):
    with oc.launch(2, memory_limit="24MiB") as cluster:
        sender, receiver = oc.Group(cluster.devices, timeout=20)
        filler = oc.ones(16 * MIB, "uint8", device=receiver.device)

        def receive(_):
            return receiver.recv(0, shape=(16 * MIB,), dtype="uint8")

        sender.send(oc.ones(16 * MIB, "uint8", device=sender.device), 1)
        with pytest.raises(MemoryError):
            (oc.function(receive) if traced else receive)(filler)[0].item()
        sender.send(oc.full(1, 7, device=sender.device), 1)
        assert receiver.recv(0).tolist() == [7]


def test_large_collectives_do_not_hold_back_the_send_that_they_wait_for(pair):
    x = oc.ones(MIB, device=pair[0].device)
    parts = [x, pair[1].recv(0, shape=x.shape, dtype=x.dtype)]
    results = [pair.all_reduce(parts)[0] for _ in range(3)]
    pair[0].send(x, 1)
    assert [oc.max(each).item() for each in results] == [2, 2, 2]


def test_a_loop_whose_only_result_is_on_another_rank_has_no_gradient(pair):
    def loss(rank, x):
        def body(n):
            rank.reduce(x, 1 - rank.index)
            return n + 1

        oc.while_loop(lambda n: n < 1, body, oc.zeros((), "int64"))
        return oc.sum(x)

    with pytest.raises(ValueError, match="collectives has no gradient"):
        pair.function(lambda rank, x: oc.grad(loss, 1)(rank, x))(pair.replicate(np.ones(1)))


def test_a_recv_without_room_for_its_sources_rank_still_takes_its_message():
    with oc.launch(2, memory_limit="24MiB") as cluster:
        sender, receiver = oc.Group(cluster.devices, timeout=5)
        filler = oc.ones(24 * MIB, "uint8", device=receiver.device)
        sender.send(oc.full(1, 6, device=sender.device), 1)
        with pytest.raises(MemoryError):
            receiver.recv_any()[0].item()
        del filler
        sender.send(oc.full(1, 7, device=sender.device), 1)
        assert receiver.recv(0).tolist() == [7]
