"""Group and Rank as Python objects: what they take and give, their messages, and wrong calls."""

import collections
import dataclasses
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from programs import eventually
from ranks import placed

import opchain as oc

Pair = collections.namedtuple("Pair", ["first", "second"])


@dataclasses.dataclass
class Layer:
    weight: object
    name: str


def ones(group, shape=(3,), dtype="float32"):
    return [oc.ones(shape, dtype, device=device) for device in group.devices]


def lists(tensors):
    return [each.tolist() for each in tensors]


def test_a_group_is_the_sequence_of_its_ranks(workers, group):
    assert (len(group), group.devices) == (3, workers.devices)
    assert [(r.index, r.size, r.device) for r in group] == [
        (n, 3, device) for n, device in enumerate(workers.devices)
    ]
    assert list(group) == [group[-3], group[1], group[np.int64(-1)]]
    assert len({group[0], group[0], group[1], oc.Group(workers.devices)[0]}) == 3
    assert repr(group) == f"<Group of {workers.devices}>"
    assert repr(group[1]) == f"<rank 1 of 3 on {workers.devices[1]}>"
    assert group[0].channel_to(2) == "shm"
    for index in [3, -4]:
        with pytest.raises(IndexError, match=f"no rank {index}"):
            group[index]


def test_a_tree_takes_one_collective_and_keeps_its_structure(workers):
    group = oc.Group(workers.devices)

    def tree(n, device):
        x = oc.full(2, n, oc.float32, device=device)
        return {"pair": Pair(x, [np.arange(2) * n, None]), "layer": Layer(x[0], "a"), "count": n}

    trees = [tree(*each) for each in enumerate(group.devices)]
    trees[1] = dict(reversed(trees[1].items()))
    by_rank = [rank.all_reduce(tree(rank.index, rank.device)) for rank in group]
    for device, total in zip(group.devices * 2, group.all_reduce(trees) + by_rank, strict=True):
        first, (second, nothing) = total["pair"]
        leaves = [first, second, total["layer"].weight, total["count"]]
        assert lists(leaves) == [[3, 3], [0, 3], 3, 3]
        assert {leaf.device for leaf in leaves} == {device}
        assert (type(total["pair"]), nothing, total["layer"].name) == (Pair, None, "a")
    workers.sync()
    assert [record.name for record in group[0].history()] == ["all_reduce"] * 2


def test_arrays_and_numbers_go_to_their_ranks(group):
    mixed = (oc.asarray(1.0, device=group.devices[0]), np.float64(2), 4.0)
    assert lists(group.all_reduce(mixed)) == [7] * 3
    assert lists(group.all_reduce([True, False, True], "and")) == [False] * 3
    assert group.gather([1, np.arange(2), [5]], root=2).tolist() == [1, 0, 1, 5]
    assert lists(group.scatter(np.arange(3))) == [[0], [1], [2]]
    assert lists([rank.all_gather(rank.index) for rank in group]) == [[0, 1, 2]] * 3


def test_replicate_takes_anything_from_anywhere(workers):
    pair, outsider = oc.Group(workers.devices[:2]), workers.devices[2]
    assert lists(pair.shard(oc.arange(3, device=outsider))) == [[0, 1], [2]]
    for source in [np.ones(2), oc.ones(2, device=outsider), oc.ones(2, device=pair.devices[1]), 1]:
        replicas = pair.replicate(source)
        assert [each.device for each in replicas] == pair.devices
        assert lists(replicas) == [np.asarray(source).tolist()] * 2
    trees = pair.replicate({"w": [np.ones(1), oc.zeros(1, device=outsider)], "rate": 0.5})
    for device, tree in zip(pair.devices, trees, strict=True):
        assert [(each.device, each.item()) for each in tree["w"]] == [(device, 1), (device, 0)]
        assert type(tree["rate"]) is float


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("count", [3, 300_000])
def test_a_write_to_a_result_or_to_an_input_reaches_nothing_else(workers, size, count):
    group = oc.Group(workers.devices[:size])
    parts = ones(group, count)
    results = [group.reduce(parts, op="max"), group.gather(parts)]
    for method in [group.broadcast, group.scatter, group.shard, group.replicate]:
        results += method(parts[0])
    results += group.all_reduce(parts, "max") + group.reduce_scatter(parts, "max")
    results += group.all_gather(parts) + group.all_to_all(parts)
    results += [rank.broadcast(x) for rank, x in zip(group, parts, strict=True)]
    for n, x in enumerate(results + parts):
        x += n
    assert [np.unique(x).tolist() for x in results + parts] == [
        [1 + n] for n in range(len(results) + size)
    ]


@pytest.mark.parametrize("shape", [(), (0, 7), (5, 2), (700, 1000)], ids=str)
@pytest.mark.parametrize("announced", [False, True])
def test_ranks_may_all_send_before_they_receive(group, shape, announced):
    arrays = [np.random.default_rng(n).random(shape, "float32") for n in range(3)]
    expected = {"shape": shape, "dtype": "float32"} if announced else {}
    for rank, x in zip(group, placed(group, arrays, "transposed"), strict=True):
        rank.send(x, (rank.index + 1) % 3)
    for rank, x in zip(group, [r.recv((r.index - 1) % 3, **expected) for r in group], strict=True):
        assert x.device == rank.device
        np.testing.assert_array_equal(x, arrays[rank.index - 1], strict=True)


def test_messages_match_by_source_and_tag_in_order(group):
    early = group[0].recv(1, tag=7)
    for value, tag in [(1, 0), (2, 7), (3, 0)]:
        group[1].send(value, 0, tag)
    group[2].send(4, 0, tag=9)
    assert lists([early, group[0].recv(1), group[0].recv(1)]) == [2, 1, 3]
    assert lists(group[0].recv_any(9)) == [4, 2]
    group[1].send(np.ones(2, "uint8"), 0)
    assert lists(group[0].recv_any(shape=2, dtype=oc.uint8)) == [[1, 1], 1]


def test_a_barrier_holds_each_rank_until_all_have_come(group):
    group[0].barrier()
    group[1].barrier()
    held = oc.ones(1, device=group.devices[0]).fetch()
    assert not held.wait(0.05)
    group[2].barrier()
    group.barrier()
    assert held.result(30).tolist() == [1]


def test_history_records_what_has_ended(workers):
    group = oc.Group(workers.devices)
    assert group[0].history() == []
    group.all_reduce(ones(group, 256))
    workers.sync()
    (record,) = group[2].history()
    assert record[:3] == ("all_reduce", "builtin", 1024)
    assert (0 <= record.waiting < 30, 0 <= record.running < 30, record.failed) == (
        True,
        True,
        False,
    )


def test_a_collective_that_a_rank_never_joins_ends_with_the_timeout(workers):
    group = oc.Group(workers.devices[:2], timeout=0.05)
    with pytest.raises(TimeoutError):
        group[0].all_reduce(1.0).item()
    eventually(lambda: [record.failed for record in group[0].history()] == [True])


def test_ranks_that_disagree_all_fail_and_the_group_goes_on(group):
    for result in [rank.all_reduce(np.ones(1 + (rank.index == 1))) for rank in group]:
        with pytest.raises(oc.Error, match="disagree"):
            result.tolist()
    assert lists(group.all_reduce([1, 2, 3])) == [6] * 3


def test_a_failed_input_fails_every_rank_and_names_its_line(group):
    parts = ones(group, dtype="int32")
    parts[1] = parts[1] // 0
    for result in group.all_reduce(parts):
        with pytest.raises(ZeroDivisionError, match=r"parts\[1\] // 0"):
            result.tolist()


def test_threads_may_share_a_group(group):
    totals = {}

    def work(n):
        totals[n] = {group.all_reduce([n, n, n])[step % 3].item() for step in range(50)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert totals == {n: {3 * n} for n in range(4)}


WRONG = {
    "oc.Group([])": (ValueError, "not 0"),
    "oc.Group(g.devices * 2)": (ValueError, "twice"),
    "oc.Group(['cpu:0'])": (TypeError, "devices"),
    "oc.Group(g.devices, timeout=-1)": (ValueError, "timeout"),
    "oc.Group(g.devices, timeout=0)": (ValueError, "None is no limit"),
    "oc.Group(g.devices, engine='mpi')": (ValueError, "builtin"),
    "g.all_reduce(x, 'avg')": (ValueError, "sum, prod, min, max, mean, and, or, xor"),
    "g.all_reduce(x, 'xor')": (TypeError, "integers or bools"),
    "g.all_reduce(x[:2])": (ValueError, "one entry for each rank, not 2"),
    "g.all_gather(x * 2)": (ValueError, "one entry for each rank, not 6"),
    "g.all_reduce(x[0])": (TypeError, "list"),
    "g.all_reduce(x[::-1])": (ValueError, "to_device"),
    "g.all_reduce([*x[:2], x[2][1:]])": (ValueError, "rank 2 has float32.2,."),
    "g.all_reduce([*x[:2], np.ones(3)])": (ValueError, "rank 2 has float64"),
    "g.all_reduce([{'a': x[0]}, {'a': x[1]}, {'b': x[2]}])": (ValueError, "structure {'a': "),
    "g.all_reduce([*x[:2], None])": (ValueError, "structure"),
    "g.all_reduce([[], [], []])": (ValueError, "at least one tensor"),
    "g.reduce(x, root=3)": (IndexError, "no rank 3"),
    "g.gather(x, root=-1)": (IndexError, "no rank -1"),
    "g.gather([*x[:2], 'a'])": (TypeError, "no dtype"),
    "g.all_gather(x, axis=1)": (IndexError, "axis"),
    "g.all_gather([*x[:2], x[2][None]])": (ValueError, "disagree"),
    "g.scatter(x[1][:2])": (ValueError, "give counts"),
    "g.scatter(x[1], axis=1)": (IndexError, "axis"),
    "g.scatter(x[1][0])": (ValueError, "axis"),
    "g.scatter(x[1], counts=[1, 2])": (ValueError, "3 counts"),
    "g.reduce_scatter(x, counts=[1, 1, 2])": (ValueError, "counts say 4"),
    "g.reduce_scatter(x, counts=[-1, 2, 2])": (ValueError, "-1"),
    "g.all_to_all(x, [[1, 1, 1]] * 2)": (ValueError, "3 lists of 3"),
    "g.all_to_all(x, [[1, 1, 1], [1, 1, 1], [1, 1, 2]])": (ValueError, "counts say 4"),
    "g.shard(x[0], 1)": (IndexError, "axis"),
    "g.shard(np.ones(3), -2)": (IndexError, "axis"),
    "oc.Group(g.devices[:2]).broadcast(x[2])": (ValueError, "isn't in the group"),
    "g[0].all_reduce(x[1])": (ValueError, "to_device"),
    "g[0].send(x[0], 0)": (ValueError, "both ends"),
    "g[0].send(x[0], 3)": (IndexError, "no rank 3"),
    "g[0].recv(-1)": (IndexError, "no rank -1"),
    "g[0].recv(1, shape=3)": (ValueError, "both shape and dtype"),
    "g[0].recv_any(dtype='int8')": (ValueError, "both shape and dtype"),
    "g[0].recv(1, shape=-3, dtype='int8')": (ValueError, "-3"),
    "g[0].recv(1, shape=3, dtype='complex64')": (TypeError, "complex64"),
    "g[0].channel_to(0)": (IndexError, "no channel"),
    "oc.Rank()": (TypeError, "constructor"),
}


@pytest.mark.parametrize("source", WRONG)
def test_a_wrong_call_raises_at_once_and_leaves_the_ranks_in_step(workers, group, source):
    kind, text = WRONG[source]
    x = ones(group)
    with pytest.raises(kind, match=text):
        eval(source, {"oc": oc, "np": np, "g": group, "x": x})
    assert lists(group.all_reduce(x)) == [[3] * 3] * 3
    workers.sync()


def test_the_example_of_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs" / "collectives.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
