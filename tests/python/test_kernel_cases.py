"""Cases that kernel compilers get wrong, fused and unfused, and damage to the kernels on disk."""

import os
import resource
import signal

import numpy as np
import pytest
from conftest import worker_status
from fusing import launch, queued_together, wait_until

import opchain as oc


@pytest.fixture(scope="module", params=["off", "always"])
def fusion(request):
    with launch(request.param):
        yield request.param


@pytest.fixture
def run(fusion):
    """Calls a function on tensors with these values, as one kernel if the worker fuses."""

    def call(function, *arrays, fusable=True):
        tensors = [oc.asarray(array) for array in arrays]
        device = tensors[0].device
        before = worker_status(device)["fused_ops"]
        with queued_together(device):
            result = function(*tensors)
        values = result.numpy()
        if fusable:
            assert (worker_status(device)["fused_ops"] > before) == (fusion == "always")
        return values

    return call


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("length", [1, 17, 1025])
@pytest.mark.parametrize("name", ["maximum", "minimum", "clip"])
def test_a_nan_in_any_position_and_operand_reaches_the_result(run, name, length, dtype):
    arity = 3 if name == "clip" else 2
    for operand in range(arity):
        # Row n has its NaN in position n. The gaps keep the rows from becoming one loop.
        arrays = [np.full((length, length + 1), value, dtype) for value in (2, 1, 3)[:arity]]
        np.fill_diagonal(arrays[operand], np.nan)
        found = run(lambda *xs: -getattr(oc, name)(*(x[:, :-1] for x in xs)), *arrays)
        assert np.array_equal(np.isnan(found), np.eye(length))
        assert np.all(found[~np.isnan(found)] == (-1 if name == "minimum" else -2))


def test_a_trip_through_bfloat16_rounds(run):
    found = run(lambda x: x.astype(oc.bfloat16).astype(oc.float32), np.float32([1.00390625] * 67))
    assert found.tolist() == [1.0] * 67


@pytest.mark.parametrize(("dtype", "big"), [(oc.bfloat16, 256), (oc.float16, 2048)], ids=str)
def test_each_op_on_a_half_type_rounds(run, dtype, big):
    found = run(lambda x: (x.astype(dtype) + 1 - big).astype(oc.float32), np.float32([big] * 67))
    assert found.tolist() == [0] * 67


@pytest.mark.parametrize("finish", [oc.negative, oc.sum])
def test_a_product_and_a_difference_are_not_contracted(run, finish):
    a, c = (np.full(67, 1 + 2.0**exponent, "float32") for exponent in (-12, -11))
    assert np.all(run(lambda a, c: finish(a * a - c), a, c) == 0)


@pytest.mark.parametrize(
    "statement",
    ["x[1:] = x[:-1] * 2", "x[1:] = x[:-1] * 2 + 1", "x[:-1] += x[1:]", "x[...] = x[::-1] * 2 + x"],
)
def test_a_write_that_overlaps_its_source_reads_the_old_values(run, statement):
    def change(x):
        exec(statement, {"x": x})
        return x

    a = np.arange(2**21, dtype="float32")
    assert np.array_equal(run(change, a, fusable="2 +" in statement), change(a))


def test_a_masked_write_to_a_column_reaches_its_matrix(run):
    def change(x):
        column = x[:, 3]
        column[column < 0] = 0
        return x

    a = np.random.default_rng(0).standard_normal((1025, 7))
    assert np.array_equal(run(change, a, fusable=False), change(a))


@pytest.mark.parametrize("shape", [(), (0,), (0, 7), (3, 0)], ids=str)
def test_empty_and_zero_dimensional_tensors_keep_numpys_shapes(run, shape, tmp_path):
    def saved(x):
        oc.save(tmp_path / "x.npy", x)
        oc.save(tmp_path / "x.safetensors", {"x": oc.load(tmp_path / "x.npy")})
        return oc.load(tmp_path / "x.safetensors")["x"]

    a = np.full(shape, 1.5, "float32")
    found = run(lambda x: x * 2 + x, a, fusable=a.size > 0)
    np.testing.assert_array_equal(found, a * 3, strict=True)
    np.testing.assert_array_equal(saved(oc.asarray(a) * 2 + 1).numpy(), a * 2 + 1, strict=True)
    for axis in [None, *range(a.ndim)]:
        found = run(lambda x, axis=axis: oc.sum(x * 2 + x, axis=axis), a, fusable=a.size > 0)
        np.testing.assert_array_equal(found, np.sum(a * 3, axis=axis), strict=True)


@pytest.mark.parametrize("divide", [oc.floor_divide, oc.remainder])
@pytest.mark.parametrize("position", [0, 66])
def test_an_integer_division_by_zero_fails_that_op(run, divide, position):
    ones, divisors = np.ones(67, "int32"), np.int32(np.arange(67) != position)
    with pytest.raises(oc.DivisionByZeroError) as raised:
        run(lambda x, y: divide(x * 1 + 0, y) * 2 + 1, ones, divisors)
    assert raised.value.op == divide.__name__
    assert run(lambda x: divide(x * 2 + 1, 2), ones).tolist() == [1] * 67


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_integer_division_wraps_and_rounds_down(run, dtype):
    least = np.iinfo(dtype).min
    x, y = np.array([[least, -7, 7] * 23, [-1, 2, -2] * 23], dtype)
    assert run(lambda x, y: (x // y) * 1 + 0, x, y).tolist() == [least, -4, -4] * 23
    assert run(lambda x, y: (x % y) * 1 + 0, x, y).tolist() == [0, 1, -1] * 23


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_an_index_out_of_range_fails_that_take(run, index):
    def pick(x, indices):
        return oc.take(x * 2 + 1, indices) * 2 + 1

    with pytest.raises(oc.OutOfRangeError) as raised:
        run(pick, np.arange(5), [0, index])
    assert raised.value.op == "take"
    assert run(pick, np.arange(5), [0, -1]).tolist() == [3, 19]


def test_a_float32_sum_counts_past_2_to_the_24(run):
    total = run(lambda x: oc.sum(x.astype(oc.float32)), np.ones(2**25, "uint8"))
    assert (total.dtype, total) == ("float32", 33554432)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_softmax_of_large_values_doesnt_overflow(run, dtype):
    assert run(oc.softmax, np.array([1000, 1000], dtype)).tolist() == [0.5, 0.5]


def use_kernels(device):
    """Checks the results of some kernels, and gives the worker's loads and compiles."""
    a = np.arange(100.0)
    x = oc.asarray(a, device=device)
    for name in ("add", "subtract", "multiply", "maximum"):
        assert np.array_equal(getattr(oc, name)(x, 3).numpy(), getattr(np, name)(a, 3))
    status = worker_status(device)
    return status["kernel_loads"], status["kernel_compiles"]


def use_folder(folder):
    with launch("off", 1, f"--kernel-cache={folder}") as cluster:
        return use_kernels(cluster.devices[0])


def entries(folder):
    return sorted(path for path in folder.glob("llvmcache-*") if not path.suffix)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kernels"


def test_workers_share_kernels_through_a_private_folder(folder):
    with oc.launch(2, threads=1, arguments=[f"--kernel-cache={folder}"]) as cluster:
        assert [use_kernels(device) for device in cluster.devices] == [(0, 4), (4, 0)]
    assert use_folder(folder) == (4, 0)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *entries(folder)])


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda own, other: b"", id="emptied"),
        pytest.param(lambda own, other: own[:40], id="cut within its seal"),
        pytest.param(lambda own, other: own[:-1], id="cut by a byte"),
        pytest.param(lambda own, other: own + b"\0", id="extended"),
        pytest.param(lambda own, other: own[:200] + bytes([own[200] ^ 1]) + own[201:], id="a bit"),
        pytest.param(lambda own, other: other, id="swapped"),
    ],
)
def test_damaged_entries_are_rebuilt(folder, damage):
    use_folder(folder)
    first, second = entries(folder)[:2]
    one, two = first.read_bytes(), second.read_bytes()
    first.write_bytes(damage(one, two))
    second.write_bytes(damage(two, one))
    assert use_folder(folder) == (2, 2)
    assert use_folder(folder) == (4, 0)


def test_a_worker_that_is_killed_while_it_fills_the_folder_leaves_it_usable(folder):
    with launch("off", 1, f"--kernel-cache={folder}") as survivor:
        victim = launch("off", 2, f"--kernel-cache={folder}")
        try:
            pid = worker_status(victim.devices[0])["pid"]
            for dtype in ("float64", "float32", "int64", "int32", "int16", "int8"):
                x = oc.asarray(np.arange(100, dtype=dtype), device=victim.devices[0])
                oc.maximum((x + 3 - 3) * 3, 3)
            wait_until(lambda: len(entries(folder)) >= 1)
            os.kill(pid, signal.SIGKILL)
        finally:
            victim.abandon()
        # What a kill between the write and the rename leaves, wherever this one came.
        for entry in entries(folder):
            entry.with_suffix(".Ab12Cd").write_bytes(entry.read_bytes()[:100])
        loads, compiles = use_kernels(survivor.devices[0])
        assert loads >= 1 and loads + compiles == 4
    assert use_folder(folder) == (4, 0)


def test_a_write_that_is_cut_short_leaves_no_entry(folder):
    with launch("off", 1, f"--kernel-cache={folder}") as cluster:
        (device,) = cluster.devices
        resource.prlimit(worker_status(device)["pid"], resource.RLIMIT_FSIZE, (100, 100))
        assert use_kernels(device) == (0, 4)
    assert list(folder.glob("llvmcache-*")) == []


def test_a_worker_outlives_its_folder(folder):
    with launch("off", 1, f"--kernel-cache={folder}") as cluster:
        folder.rmdir()
        assert use_kernels(cluster.devices[0]) == (0, 4)


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_to_is_refused(folder, mode, capfd):
    folder.mkdir()
    folder.chmod(mode)
    with pytest.raises(oc.Error, match="before it was ready"):
        use_folder(folder)
    assert str(folder) in capfd.readouterr().err


@pytest.mark.parametrize("fault", ["a file", "open to others"])
def test_an_unusable_default_folder_is_done_without(tmp_path, monkeypatch, fault):
    default = tmp_path / "opchain"
    default.touch() if fault == "a file" else default.mkdir()
    default.chmod(0o777)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with oc.launch(1, threads=1) as cluster:
        assert use_kernels(cluster.devices[0]) == (0, 4)
        assert not worker_status(cluster.devices[0])["kernel_cache"]
    assert list(tmp_path.rglob("*")) == [default]
