"""An op that doesn't fit must fail, if what could make room for it is waiting for it."""

import pytest

import opchain as oc

MIB = 1 << 20


@pytest.fixture
def small(tmp_path):
    """Three workers, each with room for one of `most`."""
    (config := tmp_path / "worker.yaml").write_text("limits: {placeholder_timeout: 300ms}")
    arguments = ["--config", str(config)]
    with oc.launch(3, threads=1, memory_limit="16MiB", arguments=arguments) as cluster:
        yield cluster.devices


def most(device):
    return oc.ones(12 * MIB, "uint8", device=device)


@pytest.mark.parametrize("call", ["send", "broadcast", "function"])
@pytest.mark.parametrize("issued", [True, False], ids=["queued behind it", "not issued yet"])
def test_an_op_does_not_wait_for_a_transfer_that_needs_a_later_call_on_other_workers(
    small, call, issued
):
    outside, *members = small
    group = oc.Group(members)
    blanks = [oc.zeros(3, "int64", device=each) for each in members]

    @group.function
    def receive(rank, x):
        return rank.recv(1, shape=x.shape, dtype=x.dtype) if rank.index == 0 else x

    def answer():
        x = oc.arange(3, device=outside).to_device(members[1])
        group[1].broadcast(x, 1) if call == "broadcast" else group[1].send(x, 0)

    with oc.Scope(20):
        _filler = most(outside)
        if call == "function":
            received = receive(blanks)[0]
        else:
            received = group[0].recv(1) if call == "send" else group[0].broadcast(blanks[0], 1)
        returned = received.to_device(outside)
        too_much = most(outside)
        if issued:
            answer()
        with pytest.raises(MemoryError):
            too_much[0].item()
        if not issued:
            answer()
        assert returned.tolist() == [0, 1, 2]


def test_an_op_waits_as_long_as_it_takes_once_all_messages_are_paired(small):
    outside, *members = small
    group = oc.Group(members)
    group[0].send(oc.ones(1, device=members[0]), 1)
    group[1].recv(0).item()
    for rank in group:
        rank.all_reduce(oc.ones(1, device=rank.device))
    _filler = most(outside)
    with oc.Scope() as busy:
        slow = oc.sum(oc.broadcast_to(oc.ones(1, device=members[0]), (2**50,)))
        slow.to_device(outside)
    too_much = most(outside)[0].fetch()
    with pytest.raises(TimeoutError):
        too_much.result(timeout=1)
    busy.cancel()
    with pytest.raises(MemoryError):
        too_much.result()


def test_a_recv_does_not_wait_for_memory_from_one_that_waits_behind_it(small):
    sender, receiver = oc.Group(small[:2])
    _filler = most(receiver.device)
    one = oc.ones(1, oc.float32, device=receiver.device)
    # While this runs, an op that doesn't fit has reason to wait.
    with oc.Scope() as busy:
        oc.sum(oc.broadcast_to(one, (2**50,)))
    with oc.Scope(20):
        behind, too_much = receiver.recv(0, 1), receiver.recv(0, 2)
        sender.send(most(sender.device), 1, 2)
        assert too_much.size == 12 * MIB
        sender.send(oc.ones(MIB, "uint8", device=sender.device), 1, 1)
        assert behind.size == MIB
        busy.cancel()
        with pytest.raises(MemoryError):
            too_much[0].item()
        assert behind[0].item() == 1
