"""Large uploads and fetches on each channel, and the life of a view of a worker's memory."""

import inspect

import numpy as np
import pytest
from conftest import worker_status
from programs import eventually, output
from strategies import Operand, random_values

import opchain as oc

MIB = 1 << 20
SOURCES = {
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[::2, 1::3],
    "reversed": lambda a: a[::-1, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "rows": lambda a: a[:, 1:],
}


@pytest.fixture(scope="module", params=["shm", "tcp", "grpc"])
def devices(request):
    with oc.launch(2, threads=1, arguments=[f"--channel={request.param}"]) as cluster:
        yield cluster.devices


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(actual, expected)


def assert_every_fetch_gives(x, expected):
    out = np.empty(expected.shape, expected.dtype)
    assert x.fetch(out=out).result() is out
    for copy in [out, x.numpy(), x.fetch().result(), np.array(x), np.from_dlpack(x)]:
        assert_same(copy, expected)
    assert_same(np.asarray(x), expected)


def is_shared(array):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            if start <= array.ctypes.data < end:
                return "memfd:" in line
    return False


def mapped_range():
    """np.arange(2^20), in the worker's memory. That takes two fetches of its size first."""
    views = [np.asarray(oc.arange(1 << 20)) for _ in range(3)]
    assert [is_shared(view) for view in views] == [False, False, True]
    return views[-1]


@pytest.mark.parametrize("size", [65_535, 65_536, 262_144, 262_145, 4 * MIB, 19 * MIB + 3])
def test_bytes_go_up_across_and_down_unchanged(devices, size):
    array = np.random.default_rng(size).integers(0, 256, size, "uint8")
    x = oc.asarray(array, device=devices[0])
    assert_every_fetch_gives(x, array)
    assert_same(x.to_device(devices[1]).numpy(), array)


def test_a_large_tensor_is_copied_whole_out_of_shared_memory():
    array = np.random.default_rng(0).integers(0, 256, 51 * MIB + 3, "uint8")
    with oc.launch(2, threads=1) as cluster:
        x = oc.asarray(array)
        assert is_shared([np.asarray(-x) for _ in range(3)][-1])
        assert_same((x + 1).numpy(), array + 1)
        assert_same((x + 2).to_device(cluster.devices[1]).numpy(), array + 2)


@pytest.mark.parametrize("dtype", ["float64", "int16", "bool"])
@pytest.mark.parametrize("name", SOURCES)
def test_c4_a_strided_array_is_uploaded_as_its_dense_copy(devices, name, dtype):
    array = SOURCES[name](random_values(dtype, (1201, 1503)))
    assert_same(oc.asarray(array, device=devices[0]).numpy(), array)


@pytest.mark.parametrize("layout", ["transposed", "stepped", "reversed", "offset", "broadcast"])
def test_a_view_on_the_worker_is_fetched_and_moved_as_its_dense_copy(devices, layout):
    operand = Operand(random_values("int32", (801, 1003)), layout)
    x = operand.tensor(devices[0])
    assert_every_fetch_gives(x, operand.values)
    assert_same(x.to_device(devices[1]).numpy(), operand.values)


def test_any_byte_but_zero_is_uploaded_as_true(devices):
    raw = np.random.default_rng(0).integers(0, 4, 3 * MIB, "uint8")
    x = oc.asarray(raw.view(bool), device=devices[0])
    assert oc.sum(x).item() == np.count_nonzero(raw)
    assert_same(np.asarray(x).view("uint8"), np.minimum(raw, 1))


def test_an_upload_has_taken_its_copy_when_it_returns(devices):
    array, tensors = np.empty(MIB, "int32"), []
    for n in range(6):
        array[:] = n
        tensors.append(oc.asarray(array, device=devices[0]))
    assert [(oc.min(x).item(), oc.max(x).item()) for x in tensors] == [(n, n) for n in range(6)]


def test_fetches_overlap_each_other_and_writes(devices):
    x, futures = oc.zeros(MIB, oc.int32, device=devices[0]), []
    for _ in range(8):
        futures.append(x.fetch())
        x += 1
    assert [set(each.result()[::1001]) for each in futures] == [{n} for n in range(8)]


def test_only_asarray_is_read_only_and_a_write_to_a_copy_stays_there(devices):
    x = oc.zeros(MIB, device=devices[0])
    view = np.asarray(x)
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    for copy in [x.numpy(), x.fetch().result(), np.array(x), np.asarray(x, "float32")]:
        copy[:] = 1
    assert not is_shared(np.from_dlpack(x))
    assert (oc.max(x).item(), view.max()) == (0, 0)


def test_a_view_keeps_its_values_when_the_tensor_is_written_or_dropped(devices):
    expected = np.arange(MIB)
    for _ in range(3):
        x = oc.arange(MIB, device=devices[0])
        x.numpy()
    first = np.asarray(x)
    x += 1
    second = np.asarray(x)[5:]
    x[:] = 0
    del x
    for _ in range(4):
        assert oc.max(oc.full(MIB, -1, device=devices[0]) * 2).item() == -2
    assert_same(first, expected)
    assert_same(second, expected[5:] + 1)


def test_a_view_is_the_workers_memory_and_holds_it_until_it_is_dropped():
    with oc.launch(1) as cluster:

        def used():
            cluster.sync()
            return worker_status(cluster.devices[0])["used_bytes"]

        view = mapped_range()
        assert used() >= view.nbytes
        del view
        eventually(lambda: used() < MIB)


VIEW = f"""
import os, signal, sys, time
import numpy as np
import opchain as oc

{inspect.getsource(is_shared)}
{inspect.getsource(mapped_range)}
cluster = oc.launch(1)
expected = np.arange(1 << 20)
view = mapped_range()
"""


def test_views_hold_at_most_a_quarter_of_the_quota():
    with oc.launch(1, memory_quota="64MiB"):
        views = [mapped_range(), *(np.asarray(oc.arange(MIB)) for _ in range(9))]
        assert sum(map(is_shared, views)) == 2
        assert all(np.array_equal(view, np.arange(MIB)) for view in views)


def test_a_view_outlives_its_cluster():
    source = """
        cluster.close()
        del cluster
        print(np.array_equal(view, expected))
        del view
    """
    assert output(source, prelude=VIEW) == "True"


def test_a_view_outlives_its_session_on_a_worker_that_goes_on():
    with oc.launch(1) as cluster:
        with oc.connect(cluster.devices[0].address):
            view = mapped_range()
        eventually(lambda: worker_status(cluster.devices[0])["used_bytes"] == 0)
        assert oc.max(oc.full(MIB, -1) * 2).item() == -2
        assert_same(view, np.arange(MIB))


def test_a_view_outlives_a_worker_that_is_killed():
    source = """
        device = cluster.devices[0]
        os.kill(int(open("/proc/thread-self/children").read()), signal.SIGKILL)
        while device.alive:
            time.sleep(0.001)
        print(np.array_equal(view, np.arange(1 << 20)))
        cluster.abandon()
    """
    assert output(source, prelude=VIEW) == "True"


@pytest.mark.parametrize("then", ["pass", "cluster.close()"])
def test_a_forked_child_keeps_a_view_that_its_parent_has_dropped(then):
    source = f"""
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.close(writing)
            os.read(reading, 1)
            print(np.array_equal(view, expected))
            del view
            sys.exit()
        del view
        for _ in range(4):
            oc.max(oc.full(1 << 20, -1) * 2).item()
        {then}
        os.close(writing)
        print(os.waitpid(child, 0)[1])
    """
    assert output(source, prelude=VIEW).split() == ["True", "0"]
