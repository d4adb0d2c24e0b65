"""Futures, scopes, errors, threads, text and the exchange of arrays, as Python code meets them."""

import asyncio
import copy
import gc
import inspect
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import worker_status
from programs import eventually

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")


def endless():
    return oc.sum(oc.broadcast_to(oc.ones(1, oc.float32), (2**50,)))


def test_many_tasks_await_futures_while_the_loop_goes_on():
    async def double(n):
        return int(await (oc.asarray(n) * 2).fetch())

    async def main():
        with oc.Scope() as scope:
            stuck = endless().fetch()
        waiters = [asyncio.ensure_future(stuck) for _ in range(2)]
        assert await asyncio.gather(*map(double, range(2000))) == list(range(0, 4000, 2))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stuck, 0.01)
        scope.cancel()
        endings = await asyncio.gather(*waiters, return_exceptions=True)
        assert [type(ending) for ending in endings] == [oc.CancelledError] * 2

    for _ in range(2):
        asyncio.run(main())


def test_a_scope_covers_its_own_task_and_those_that_it_starts():
    async def child():
        return await endless().fetch()

    async def request(scope, entered):
        with scope:
            task = asyncio.create_task(child())
            await asyncio.sleep(0)
            entered.set()
            await task

    async def main():
        scope, entered = oc.Scope(), asyncio.Event()
        task = asyncio.create_task(request(scope, entered))
        await entered.wait()
        # The other task is within its `with`, on this very thread.
        bystander = oc.arange(3) + 1
        scope.cancel()
        with pytest.raises(oc.CancelledError):
            await task
        assert (await bystander.fetch()).tolist() == [1, 2, 3]

    asyncio.run(main())


def test_a_deadline_is_a_timeout_error_that_is_raised_once(cluster):
    with pytest.raises(TimeoutError) as raised, oc.Scope(timeout=0.05):
        endless().item()
    assert raised.value.code == "deadline_exceeded"
    cluster.sync()


def test_a_future_can_be_polled_and_waited_for_with_a_limit():
    with oc.Scope() as scope:
        future = endless().fetch()
    assert not future.wait(0.01)
    assert not future.done()
    with pytest.raises(TimeoutError, match="not resolved"):
        future.result(timeout=0)
    scope.cancel()
    assert future.wait()


def test_a_failure_points_to_the_line_that_issued_the_op():
    with oc.launch(2) as cluster:
        x = oc.arange(3)
        line = sys._getframe().f_lineno + 1
        bad = 1 // x
        moved = (bad * 2).to_device(cluster.devices[1]) + 1
        with pytest.raises(ZeroDivisionError, match="bad = 1 // x") as raised:
            np.asarray(moved)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.op, error.worker, error.origin) == ("floor_divide", "local-0", (__file__, line))


def test_a_failure_within_the_package_points_to_its_caller(cluster):
    line = sys._getframe().f_lineno + 1
    cluster.devices[0].load("x.npy")
    with pytest.raises(PermissionError, match="no data_dir") as raised:
        cluster.sync()
    assert raised.value.origin == (__file__, line)


@pytest.mark.parametrize(
    ("kind", "call", "text"),
    [
        (ValueError, lambda: oc.ones((2, 3)) + oc.ones(4), "sizes 3 and 4 .* dimension 1"),
        (TypeError, lambda: oc.ones(1) & 1, "not defined for float64"),
        (TypeError, lambda: oc.asarray([1j]), "complex128"),
        (IndexError, lambda: oc.ones(3)[3], "index 3"),
        (IndexError, lambda: oc.sum(oc.ones(3), axis=1), "axis 1"),
        (IndexError, lambda: oc.take(oc.ones(3), oc.asarray([7])).item(), "index 7"),
        (TypeError, lambda: oc.ones(1, "flaot32"), "flaot32"),
        (TypeError, lambda: oc.ones(1, device="cpu"), "cluster.devices"),
        (TypeError, lambda: oc.asarray(1, device="cpu"), "cluster.devices"),
        (TypeError, lambda: oc.save(oc.ones(1), "x.npy"), "path first"),
        (OverflowError, lambda: oc.asarray(2**70), "out of range"),
        (OverflowError, lambda: oc.ones(1, oc.int8) + 300, "300"),
        (MemoryError, lambda: oc.ones(2**50)[0].item(), "wanted 8 PiB"),
        (FileNotFoundError, lambda: oc.load("absent.npy"), "absent.npy"),
        (LookupError, lambda: oc.default_cluster().lookup("absent"), "absent"),
        (ConnectionError, lambda: oc.connect("unix:absent.sock", timeout=0.1), "absent.sock"),
        (ValueError, lambda: oc.launch(1, memory_limit="much"), "much"),
    ],
)
def test_an_error_is_opchains_and_of_a_built_in_type(kind, call, text):
    with pytest.raises(kind, match=text) as raised:
        call()
    assert isinstance(raised.value, oc.Error)


def test_a_wait_lets_other_threads_run():
    with oc.Scope() as scope:
        never = endless()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(never.item)
        eventually(waiting.running)
        assert int(oc.sum(oc.arange(4))) == 6
        scope.cancel()
        assert isinstance(waiting.exception(), oc.CancelledError)


def test_threads_that_share_a_tensor_lose_no_write_under_back_pressure(tmp_path):
    (tmp_path / "w.yaml").write_text("limits: {chain_ops: 4}")
    with oc.launch(1, arguments=[f"--config={tmp_path / 'w.yaml'}"]):
        x = oc.zeros(4, oc.int64)
        tail = x[2:]

        def work(_):
            for _ in range(500):
                x.__iadd__(1)
                seen = tail * 1
            return seen.tolist()

        with ThreadPoolExecutor(4) as pool:
            assert all(a == b >= 500 for a, b in pool.map(work, range(4)))
        assert x.tolist() == [2000] * 4


def test_dropped_tensors_and_views_leave_nothing_on_the_worker(cluster):
    x = oc.ones(10**5)
    for _ in range(50_000):
        x = x[1:]
    del x
    gc.collect()
    eventually(lambda: worker_status(cluster.devices[0])["objects"] == 0)


def test_repr_shows_the_edges_of_a_tensor_too_large_to_fetch():
    vast = oc.broadcast_to(oc.arange(10), (10**14, 10))
    assert repr(vast).startswith("Tensor([[0, 1, 2, ..., 7, 8, 9],\n")
    assert repr(vast).endswith("(100000000000000, 10), dtype=int64, device=<cpu:0 of local-0>)")
    assert "<failed: floor_divide" in repr(oc.arange(2) // 0)
    assert f"{oc.asarray(1 / 3):.2f} {oc.asarray(7)}" == "0.33 7"


def test_numpy_gets_a_copy_that_is_writable_only_if_it_asks_for_one():
    x = oc.arange(3)
    assert not np.asarray(x).flags.writeable
    for own in (np.array(x), x.numpy(), x.fetch().result()):
        own[0] = 9
    assert np.from_dlpack(x).tolist() == x.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, copy=False)


def test_an_upload_is_a_copy_of_any_layout():
    whole = np.arange(600_000, dtype=">i4").reshape(1000, 600)
    for view in (whole, whole.astype("i4").T, whole.astype("f4")[::-3, ::2], whole[:0]):
        source = view.copy(order="K") if view.flags.c_contiguous else view
        expected = np.array(source)
        x = oc.asarray(source)
        source[...] = 0
        np.testing.assert_array_equal(x, expected)
    assert oc.asarray(b"ab").tolist() == [97, 98]


def test_a_fetch_fills_an_array_that_the_caller_may_drop():
    x = oc.arange(10**6)
    out = np.empty(10**6, "int64")
    assert x.fetch(out).result() is out
    assert out[-1] == 10**6 - 1
    for _ in range(20):
        x.fetch(np.empty(10**6, "int64"))
    with pytest.raises(ValueError, match="shape"):
        x.fetch(np.empty(3, "int64"))


def test_tensors_go_to_and_from_pytorch():
    torch = pytest.importorskip("torch")
    for dtype in (torch.bool, torch.int16, torch.bfloat16, torch.float16, torch.float64):
        original = torch.arange(6).reshape(2, 3).to(dtype).T
        x = oc.from_dlpack(original)
        assert f"torch.{x.dtype}" == str(dtype)
        assert torch.equal(torch.from_dlpack(x), original)
    assert (oc.ones(2) + torch.ones(2)).tolist() == [2, 2]


def test_copies_and_pickles_have_values_of_their_own():
    x = oc.asarray([1.5, 2], oc.bfloat16)
    others = [copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    x += 1
    assert [(each.tolist(), each.dtype) for each in others] == [([1.5, 2], oc.bfloat16)] * 3


def test_a_published_tensor_reaches_another_client_until_it_is_withdrawn(cluster):
    (device,) = cluster.devices
    oc.publish("w", oc.arange(3)).result()
    with oc.connect(device.address) as other:
        assert other.lookup("w").tolist() == [0, 1, 2]
        device.unpublish("w").result()
        with pytest.raises(oc.NotFoundError):
            other.devices[0].lookup("w").tolist()


def test_every_public_name_is_documented_and_has_a_signature():
    for module in (oc, oc.random):
        public = {name: value for name, value in vars(module).items() if name[0] != "_"}
        for name, value in public.items():
            if inspect.isclass(value):
                assert value.__doc__, name
            elif callable(value):
                inspect.signature(value)
                lines = value.__doc__.splitlines()
                assert any(line and not line.startswith(value.__name__ + "(") for line in lines), (
                    name
                )
