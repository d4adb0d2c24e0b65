"""A group's functions: their arguments, writes and control flow, and what a call costs."""

import collections
import gc
import weakref

import numpy as np
import pytest
from conftest import worker_status
from programs import eventually

import opchain as oc


def lists(tensors):
    return [each.tolist() for each in tensors]


def counts(workers, name):
    workers.sync()
    return np.array([worker_status(device)[name] for device in workers.devices])


def test_it_is_traced_once_a_rank_and_a_call_is_one_op_a_rank(workers, group):
    traced = []

    @group.function
    def step(rank, x, scale):
        "Its docstring."
        traced.append(rank.index)
        return oc.tanh(rank.all_reduce(x * scale) + rank.all_gather(x)[rank.index])

    x = group.shard(np.arange(3.0))
    step(x, 0.5)
    before = counts(workers, "ended_ops")
    idle = counts(workers, "ended_ops")
    results = [step(x, n / 10) for n in range(10)]
    assert (counts(workers, "ended_ops") - idle - (idle - before)).tolist() == [10] * 3
    assert traced == [0, 1, 2]
    assert (step.__name__, step.__doc__) == ("step", "Its docstring.")
    np.testing.assert_allclose(np.concatenate(results[-1]), np.tanh(2.7 + np.arange(3)))


def test_each_rank_gets_its_entry_or_what_all_share(group):
    @group.function(static=["shape"])
    def f(rank, tree, shape, own, common, *, label=None, extra=0):
        return oc.zeros(shape) + tree["x"] + own * common + extra, (label, rank.index)

    trees = [{"x": np.float64(n)} for n in range(3)]
    results = f(trees, (1, 1, 1), (10, 20, 30), np.int8(2), label="a", extra=[0, 0, 100])
    assert [(x.tolist(), x.device, rest) for x, rest in results] == [
        ([[[value]]], group.devices[n], ("a", n)) for n, value in enumerate([20, 41, 162])
    ]
    results = f(trees, shape=2, own=1, common=1, label=["a", "b", None])
    assert [(x.tolist(), rest[0]) for x, rest in results] == [
        ([1, 1], "a"),
        ([2, 2], "b"),
        ([3, 3], None),
    ]


def test_the_ranks_device_is_the_default_even_with_no_arguments(group):
    f = group.function(lambda rank: (oc.arange(2) + np.ones(2), oc.default_device()))
    assert [(x.device, default) for x, default in f()] == [(d, d) for d in group.devices]


def test_writes_to_arguments_and_to_captured_tensors_reach_the_caller(group):
    steps = group.replicate(0)

    @group.function
    def step(rank, state, x, rate):
        gradient = oc.grad(lambda w: oc.sum((x @ w - 1) ** 2))(state["w"])
        state["w"] -= rate * rank.all_reduce(gradient, "mean")
        steps[rank.index] += 1

    data, w = np.random.default_rng(0).normal(size=(7, 2)), np.zeros(2)
    states, x = group.replicate({"w": w}), group.shard(data)
    views = [state["w"][1:] for state in states]
    for _ in range(5):
        assert step(states, x, 0.1) == [None] * 3
        w = w - 0.1 * 2 * data.T @ (data @ w - 1) / 3
    for state, view in zip(states, views, strict=True):
        np.testing.assert_allclose(state["w"], w)
        np.testing.assert_allclose(view, w[1:])
    assert lists(steps) == [5] * 3


def test_a_write_to_an_argument_is_in_place():
    with oc.launch(2, threads=1, memory_limit="48MiB") as cluster:
        pair = oc.Group(cluster.devices, timeout=30)

        @pair.function
        def bump(rank, x):
            x += rank.all_reduce(oc.ones((), oc.uint8))

        x = [oc.zeros(32 << 20, oc.uint8, device=device) for device in pair.devices]
        for _ in range(3):
            bump(x)
        assert [each[-1].item() for each in x] == [6, 6]


def test_a_call_that_is_wrong_on_the_last_rank_runs_on_none(workers, group):
    @group.function
    def step(rank, x, y):
        x += rank.all_reduce(x) @ y

    x, y = group.replicate(np.ones(2)), group.replicate(np.ones(2))
    step(x, y)
    for last, text in [(y[2][1:], "matmul"), (y[0], "to_device")]:
        with pytest.raises(ValueError, match=text):
            step(x, [*y[:2], last])
    assert lists(x) == [[7, 7]] * 3
    workers.sync()


def test_an_argument_must_have_an_entry_for_each_rank(group):
    f = group.function(lambda rank, x: x)
    Triple = collections.namedtuple("Triple", ["a", "b", "c"])
    for wrong in [oc.ones(3), np.ones(3), {"a": [1, 2, 3]}, Triple(1, 2, 3), print]:
        with pytest.raises(TypeError, match=r"argument 0 is a .* one entry for each rank"):
            f(wrong)
    with pytest.raises(ValueError, match=r"argument 'x' .* 3 ranks, not 2"):
        f(x=[1, 2])
    with pytest.raises(ValueError, match="no parameter 'rank'"):
        group.function(lambda rank: 0, static="rank")
    with pytest.raises(TypeError, match="static="):
        group.function(lambda rank, root: rank.broadcast(1, root))(0)


def test_a_trace_may_call_its_rank_but_not_the_whole_group(group):
    inner, x = group.function(lambda rank: None), group.replicate(1.0)
    calls = [lambda: group.all_reduce(x), lambda: group.broadcast(x[1]), lambda: group.replicate(x)]
    for wrong in [*calls, group.barrier, inner, group[0].history]:
        with pytest.raises(ValueError, match="trace"):
            group.function(lambda rank, wrong=wrong: wrong())()
    with pytest.raises(ValueError, match="to_device"):
        group.function(lambda rank: group[0].all_reduce(1.0))()
    assert lists(group.all_reduce(x)) == [3] * 3


def test_a_plain_function_may_be_given_a_rank(group):
    traced = []
    f = oc.function(lambda rank, x: traced.append(rank.index) or rank.all_reduce(x) + 1)
    nested = group.function(lambda rank, x: f(rank, x) * 2)
    x = group.shard(np.arange(3))
    for _ in range(2):
        assert lists([f(group[n], x[n]) for n in range(3)]) == [[4]] * 3
    assert traced == [0, 1, 2]
    assert lists(nested(x)) == [[8]] * 3


def test_a_traced_collective_meets_an_eager_one(group):
    traced = oc.function(lambda: group[0].all_reduce(oc.asarray(1, device=group.devices[0])))
    assert lists([traced(), group[1].all_reduce(2), group[2].all_reduce(3)]) == [6] * 3


def test_a_branch_may_hold_collectives(group):
    @group.function
    def f(rank, x):
        total = rank.all_reduce(x)
        chosen = oc.cond(total > 0, lambda: rank.all_reduce(x, "max"), lambda: rank.broadcast(x, 1))
        return rank.all_reduce(chosen)

    assert lists(f(list(np.array([1, 2, 3])))) == [9] * 3
    assert lists(f(list(np.array([1, -2, -3])))) == [-6] * 3


def test_ranks_that_take_different_branches_fail_and_the_group_goes_on(group):
    f = group.function(lambda rank, x: oc.cond(x > 0, lambda: rank.all_reduce(x), lambda: x))
    results = f(list(np.array([1, 2, 0])))
    for result in results[:2]:
        with pytest.raises(oc.Error) as raised:
            result.item()
        assert not isinstance(raised.value, TimeoutError)
    assert lists(f(list(np.array([1, 2, 3])))) == [6] * 3


@pytest.mark.parametrize("count", [2, 40_000])
def test_a_loop_may_hold_collectives_in_its_condition_and_its_body(group, count):
    @group.function
    def f(rank, x, limit):
        def body(state):
            rank.barrier()
            return rank.all_reduce(state[0]) + rank.index, state[1] + 1

        return oc.while_loop(lambda s: rank.all_reduce(s[0][0], "max") < limit, body, (x, 0))

    for limit in [0, 1000]:
        expected, steps = np.ones(3), 0
        while expected.max() < limit:
            expected, steps = expected.sum() + np.arange(3), steps + 1
        results = f(group.replicate(np.ones(count)), limit)
        assert [(np.unique(x).item(), n.item()) for x, n in results] == [
            (each, steps) for each in expected
        ]


@pytest.mark.parametrize("count", [2, 40_000])
def test_a_loop_may_pass_messages_round_a_ring(group, count):
    @group.function
    def rotate(rank, x, turns):
        def body(state):
            rank.send(state[0], (rank.index + 1) % 3)
            return rank.recv((rank.index - 1) % 3, shape=x.shape, dtype=x.dtype), state[1] + 1

        return oc.while_loop(lambda state: state[1] < turns, body, (x, 0))[0]

    array = np.arange(3 * count).reshape(3, count)
    for turns in [0, 1, 20]:
        np.testing.assert_array_equal(rotate(list(array), turns), np.roll(array, turns, 0))


def test_ranks_may_run_different_code_and_send_from_a_branch(group):
    @group.function
    def f(rank, x):
        if rank.index == 0:
            return rank.recv_any(shape=(), dtype=x.dtype)
        return oc.cond(x > 0, lambda: rank.send(x * 2, 0), lambda: None)

    for values, expected in [([0, 0, 5], [10, 2]), ([0, 4, 0], [8, 1])]:
        message, *rest = f(list(np.array(values)))
        assert (lists(message), rest) == (expected, [None, None])


def test_a_traced_recv_needs_its_shape(group):
    with pytest.raises(ValueError, match="shape"):
        group.function(lambda rank: rank.recv((rank.index + 1) % 3))()


def test_a_group_and_its_functions_go_without_the_cycle_collector(workers):
    gc.collect()
    gc.disable()
    try:
        before = counts(workers, "objects")
        group = oc.Group(workers.devices)
        f = group.function(lambda rank, n: rank.all_reduce(oc.ones(n)), static="n")
        watched = weakref.ref(group)
        del group
        assert lists(f(1)) == [[3]] * 3
        assert all(counts(workers, "objects") > before)
        del f
        assert watched() is None
        eventually(lambda: all(counts(workers, "objects") <= before))
    finally:
        gc.enable()
