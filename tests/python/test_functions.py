"""oc.function keeps the contract of docs/functions.md."""

import collections
import dataclasses
import gc
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import worker_status
from fusing import wait_until

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: oc.Tensor
    name: str


def status(cluster):
    cluster.sync()
    return collections.Counter(worker_status(cluster.devices[0]))


def test_the_examples_in_the_docs_run():
    page = (Path(__file__).parents[2] / "docs" / "functions.md").read_text()
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert "matmul" in names["step"].graph(names["w"], oc.eye(2), oc.zeros(2), 0.1)


def test_it_is_traced_once_for_each_signature_whatever_the_numbers():
    traces = []
    f = oc.function(lambda x, k, extra=None: traces.append(x.shape) or x * k)
    for k in range(3):
        signatures = [(oc.ones(2), k), (oc.ones(2), k / 2), (oc.ones(3), k), (oc.arange(2), k)]
        extras = [True, False, "a", [k], (k,), {"a": k, "b": k}, {"b": k, "a": k}]
        signatures += [(oc.ones(2), k, extra) for extra in extras]
        for x, scale, *rest in [*signatures, (np.ones(2), k), (oc.ones(4)[::2], k)]:
            assert f(x, scale, *rest).tolist() == (np.asarray(x) * scale).tolist()
        assert len(traces) == len(signatures)


def test_a_static_parameter_can_be_a_shape_by_position_or_by_keyword():
    f = oc.function(lambda fill, n, *, k=1: oc.ones(n) * fill * k, static=["n"])
    assert [f(2, 1).tolist(), f(2, n=2).tolist(), f(k=3, n=(1,), fill=2)] == [[2], [2, 2], 6]
    with pytest.raises(oc.InvalidArgumentError, match="no parameter 'm'"):
        oc.function(lambda n: n, static=["m"])
    with pytest.raises(TypeError, match="hashable"):
        f(2, [1])


@pytest.mark.parametrize("values", [(1, 1.0, True), ((1,), (1.0,)), (0.0, -0.0)], ids=str)
def test_static_values_that_are_equal_but_distinct_dont_share_a_trace(values):
    f = oc.function(lambda value: (oc.ones(1), repr(value)), static=["value"])
    assert [f(value)[1] for value in values] == list(map(repr, values))


def test_a_method_uses_its_own_instance_and_doesnt_keep_it_alive():
    class Model:
        def __init__(self, weight):
            self.weight = oc.full(1, weight)

        @oc.function
        def scale(self, x):
            return self.weight * x

    models = [Model(2), Model(3)]
    assert [model.scale(5).item() for model in models] == [10, 15]
    dropped = weakref.ref(models.pop())
    gc.collect()
    assert dropped() is None


def test_containers_keep_their_types_through_nested_functions_in_one_graph():
    inner = oc.function(lambda pair: Pair(pair.second + 1, [pair.first * 2, None]))
    outer = oc.function(lambda d: {"pair": inner(d["p"]), "layer": Layer(-d["l"].weight, "out")})
    given = {"p": Pair(oc.asarray(3), 4), "l": Layer(oc.asarray(1.5), "in")}
    result = outer(given)
    assert result == {"pair": Pair(5, [6, None]), "layer": Layer(-1.5, "out")}
    assert type(result["pair"]) is Pair and isinstance(result["pair"].first, oc.Tensor)
    assert all(op in outer.graph(given) for op in ("add", "multiply", "negative"))


def test_each_call_sees_and_makes_writes_to_captured_tensors():
    weights, total = oc.ones(4), oc.zeros(2)
    half = weights[2:]

    @oc.function
    def accumulate(x):
        total[...] += half * x

    accumulate(1)
    weights[3] = 10
    accumulate(2)
    assert total.tolist() == [3, 21]


def test_a_result_is_a_tensor_of_its_own_unless_it_is_a_given_object():
    x, captured = oc.zeros(2), oc.zeros(2)
    same, outside, view, copy = oc.function(lambda x: (x, captured, x[:1], x.copy()))(x)
    assert same is x and outside is captured
    view += 1
    copy += 2
    assert (x.tolist(), view.tolist(), copy.tolist()) == ([0, 0], [1], [2, 2])


def test_a_written_tensor_cant_share_memory_with_another_of_the_call():
    x = oc.ones(4)
    add = oc.function(lambda x, y: x.__iadd__(y))
    for call in (lambda: add(x, x), lambda: add(x[:2], x[2:])):
        with pytest.raises(oc.InvalidArgumentError, match="shares memory"):
            call()
    assert add(x, oc.ones(4)).tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize(
    "body", ["x -= n * x", "x[n] = x[n + 1] + 1", "x[:, 3] += n", "x.T[n] = 2"]
)
def test_a_write_to_an_argument_happens_in_place(body):
    names = {}
    exec(f"def f(x, n): {body}", names)
    with oc.launch(1, threads=2) as cluster:
        x, expected, f = oc.ones((512, 512)), np.ones((512, 512)), oc.function(names["f"])
        for n in range(2, 12):
            f(x, n)
            names["f"](expected, n)
        after = status(cluster)
        np.testing.assert_array_equal(x.numpy(), expected)
        assert after["in_place_ops"] >= 10 and after["peak_bytes"] < 1.25 * x.nbytes


def test_a_call_is_one_op_on_one_plan_and_the_graph_goes_with_its_function():
    with oc.launch(1, threads=2) as cluster:
        x = oc.eye(3)
        f = oc.function(lambda x, k: oc.tanh(x @ x) * k + oc.sum(x))
        f(x, 0)
        before = status(cluster)
        for k in range(50):
            f(x, k)
        after = status(cluster)
        assert 50 <= after["ended_ops"] - before["ended_ops"] <= 52
        assert (after["plans"], after["objects"]) == (1, 2)
        del f
        wait_until(lambda: status(cluster)["objects"] == 1)


def test_side_effects_happen_in_each_call_and_are_skipped_after_an_unseen_failure(tmp_path):
    @oc.function
    def checkpoint(x):
        x.device.unpublish("latest")
        oc.publish("latest", x + 1)
        x.device.save("x.npy", x * 2)

    with oc.launch(1, threads=2, data_dir=tmp_path) as cluster:
        oc.publish("latest", oc.zeros(1))
        for value in (1, 2):
            checkpoint(oc.full(1, value))
            cluster.sync()
            assert (cluster.lookup("latest"), np.load(tmp_path / "x.npy")) == (value + 1, value * 2)
        oc.arange(2) // 0
        checkpoint(oc.full(1, 9))
        with pytest.raises(ZeroDivisionError):
            cluster.sync()
        assert (cluster.lookup("latest"), np.load(tmp_path / "x.npy")) == (3, 4)


def test_a_failure_within_a_call_skips_only_the_side_effects_after_it(cluster):
    @oc.function
    def f(x):
        oc.publish("before", x)
        x // 0
        oc.publish("after", x)

    f(oc.arange(1))
    with pytest.raises(ZeroDivisionError):
        cluster.sync()
    assert cluster.lookup("before") == 0
    with pytest.raises(oc.NotFoundError):
        cluster.lookup("after").item()


def test_an_early_result_can_be_fetched_while_the_rest_still_runs():
    f = oc.function(lambda x: (x + 1, oc.while_loop(lambda s: s > 0, lambda s: s + 1, x)))
    with oc.Scope() as scope:
        early, late = f(oc.asarray(1.0))
        pending = late.fetch()
        assert early.fetch().result(30) == 2
        assert not pending.done()
    scope.cancel()
    with pytest.raises(oc.CancelledError):
        pending.result(30)
    assert early == 2


def test_an_error_names_the_node_the_function_and_the_line():
    @oc.function
    def ratio(x, y):
        return x + y, x // y

    fine, failed = ratio(oc.arange(2), oc.arange(2))
    message = r"(?s)floor_divide\(int64\(2,\), int64\(2,\)\) in ratio.*return x \+ y, x // y"
    with pytest.raises(ZeroDivisionError, match=message) as raised:
        failed.numpy()
    assert (raised.value.op, raised.value.origin[0]) == ("floor_divide", __file__)
    assert fine.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        *[(each, "read a tensor's value") for each in ("1 if x[0] > 0 else 2", "float(x[0])")],
        *[(each, "read a tensor's value") for each in ("np.asarray(x)", "range(n)")],
        *[
            (each, "depends on data")
            for each in ("oc.nonzero(x)", "oc.unique_values(x)", "x[x > 0]")
        ],
        *[(each, "static") for each in ("oc.zeros(n)", "oc.sum(x, axis=n)")],
        ("oc.save(folder / 'x.npy', x)", "can't save"),
        ("x.device.load('x.npy')", "can't load"),
        ("x.device.lookup('x')", "look up"),
        ("items.append(x)", "changed a container"),
    ],
)
def test_what_a_graph_cant_hold_is_a_clear_error_while_tracing(expression, reason, tmp_path):
    f = eval(f"lambda x, n, items: {expression}", {"oc": oc, "np": np, "folder": tmp_path})
    with pytest.raises((oc.InvalidArgumentError, TypeError), match=reason):
        oc.function(f)(oc.ones(2), 0, [])
    assert oc.sum(oc.ones(2)) == 2


def test_a_stand_in_cant_be_used_after_its_trace():
    leaked = []
    oc.function(lambda x: leaked.append(x + 1))(oc.ones(2))
    (x,) = leaked
    for use in (x.numpy, lambda: x + 1, oc.function(lambda: x + 1), lambda: oc.function(abs)(x)):
        with pytest.raises(oc.InvalidArgumentError, match="outside that trace"):
            use()


def test_threads_trace_and_call_at_once_and_each_write_counts():
    barrier, total = threading.Barrier(4), oc.zeros((), oc.int64)

    @oc.function
    def f(x, k):
        barrier.wait(30)
        total[...] += 1
        return oc.sum(x * k)

    def work(size):
        return [f(oc.ones(size), k).item() for k in range(50)]

    with ThreadPoolExecutor(4) as pool:
        sizes = [1, 2, 3, 3]
        assert list(pool.map(work, sizes)) == [[size * k for k in range(50)] for size in sizes]
    assert total == 200


def test_a_function_runs_on_the_worker_of_its_tensors_and_on_only_one():
    f = oc.function(lambda x, y: (x + y, oc.zeros(3)))
    with oc.launch(2, threads=1) as cluster:
        x, y = (oc.ones(2, device=device) for device in cluster.devices)
        for each in (x, y, x):
            total, zeros = f(each, each)
            assert total.tolist() == [2, 2] and total.device == zeros.device == each.device
        for call in (lambda: f(x, y), lambda: oc.function(lambda x: x.to_device(y.device))(x)):
            with pytest.raises(oc.InvalidArgumentError):
                call()


def test_a_function_without_tensors_follows_the_default_device(cluster):
    f = oc.function(lambda k: oc.ones(1) * k)
    assert f(1).device == cluster.devices[0]
    with oc.launch(1, threads=1) as inner:
        assert f(2).device == inner.devices[0]
    assert f(3).tolist() == [3]
