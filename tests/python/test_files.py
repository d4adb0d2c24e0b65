"""Files on the client's disk and on a worker's, against NumPy and the safetensors package."""

import asyncio
import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opchain as oc

DTYPES = ["bool", "float16", "float32", "float64"]
DTYPES += [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
names = st.text(st.characters(codec="utf-8"), max_size=8)


@st.composite
def arrays(draw):
    """Random bits, and so NaNs with payloads too."""
    dtype, shape = np.dtype(draw(st.sampled_from(DTYPES))), draw(shapes)
    raw = np.random.default_rng(draw(st.integers(0, 99))).bytes(math.prod(shape) * dtype.itemsize)
    return (np.frombuffer(raw, "u1") & (1 if dtype == "bool" else 255)).view(dtype).reshape(shape)


def draw_view(data):
    """A tensor with any strides, and its values."""
    a = data.draw(arrays())
    order = data.draw(st.permutations(range(a.ndim)))
    x, a = oc.permute_dims(oc.asarray(a), order), a.transpose(order)
    if data.draw(st.booleans()):
        x, a = oc.broadcast_to(x, (2, *a.shape)), np.broadcast_to(a, (2, *a.shape))
    key = data.draw(hnp.basic_indices(a.shape))
    return x[key], np.asarray(a[key])


def assert_same_bits(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.fixture(scope="module", params=["client", "worker"])
def disk(request, tmp_path_factory):
    """The functions for one side's files, and a folder that they can reach."""
    folder = tmp_path_factory.mktemp("data")
    with oc.launch(1, threads=2, data_dir=folder) as cluster:
        side = oc if request.param == "client" else cluster.devices[0]
        yield SimpleNamespace(
            **{name: getattr(side, name) for name in ("load", "load_header", "save", "save_async")},
            npy=folder / "x.npy",
            many=folder / "x.safetensors",
            folder=folder,
        )


@given(st.data())
def test_numpy_loads_a_saved_tensor(disk, data):
    x, a = draw_view(data)
    disk.save(disk.npy, x)
    assert_same_bits(np.load(disk.npy), a)


@given(st.data(), arrays(), st.sampled_from("CF"), st.sampled_from("<>"), st.integers(1, 3))
def test_numpys_files_load_whole_and_in_part(disk, data, a, order, byte_order, version):
    with disk.npy.open("wb") as file:
        stored = a.astype(a.dtype.newbyteorder(byte_order), order=order)
        np.lib.format.write_array(file, stored, version=(version, 0))
    assert disk.load_header(disk.npy) == {"": (getattr(oc, a.dtype.name), a.shape)}
    assert_same_bits(disk.load(disk.npy), a)
    key = data.draw(hnp.basic_indices(a.shape, allow_newaxis=True))
    assert_same_bits(disk.load(disk.npy, index=key), a[key])


@given(st.data(), st.sets(names, max_size=4))
def test_safetensors_loads_saved_tensors(disk, data, chosen):
    views = {name: draw_view(data) for name in sorted(chosen)}
    disk.save(disk.many, {name: x for name, (x, _) in views.items()})
    found = safetensors.numpy.load_file(disk.many)
    assert found.keys() == chosen
    for name, (_, a) in views.items():
        assert_same_bits(found[name], a)


@given(st.data(), st.dictionaries(names, arrays(), max_size=4))
def test_files_from_safetensors_load_whole_and_in_part(disk, data, saved):
    safetensors.numpy.save_file(saved, disk.many, metadata={"format": "np"})
    header = {name: (getattr(oc, a.dtype.name), a.shape) for name, a in saved.items()}
    assert disk.load_header(disk.many) == header
    some = [name for name in saved if data.draw(st.booleans())]
    for found, wanted in [(disk.load(disk.many), saved), (disk.load(disk.many, some), some)]:
        assert found.keys() == set(wanted)
        for name in wanted:
            assert_same_bits(found[name], saved[name])
    for name in some:
        key = data.draw(hnp.basic_indices(saved[name].shape))
        assert_same_bits(disk.load(disk.many, name, index=key), saved[name][key])


def test_an_index_applies_to_each_tensor(disk):
    disk.save(disk.many, {"a": oc.arange(4), "b": oc.eye(3)})
    found = disk.load(disk.many, index=np.s_[1:3])
    assert found.keys() == {"a", "b"}
    assert (found["a"].tolist(), found["b"].tolist()) == ([1, 2], [[0, 1, 0], [0, 0, 1]])


def test_bfloat16_round_trips_through_safetensors(disk):
    a = np.arange(2**16, dtype="uint16").view(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"x": a}, disk.many)
    disk.save(disk.many, disk.load(disk.many))
    ((_, found),) = safetensors.deserialize(disk.many.read_bytes())
    assert (found["dtype"], bytes(found["data"])) == ("BF16", a.tobytes())


@pytest.mark.parametrize("key", [..., np.s_[700:], np.s_[::-3, 5:900:2], np.s_[:, 7]], ids=str)
def test_a_tensor_of_many_chunks_round_trips(disk, key):
    a = np.arange(1500 * 1001.0).reshape(1500, 1001)
    disk.save(disk.npy, oc.asarray(a).T)
    assert_same_bits(np.load(disk.npy), a.T)
    assert_same_bits(disk.load(disk.npy, index=key), a.T[key])


def test_a_save_of_small_tensors_among_large_ones_is_whole(disk):
    # The small ones are more than a save takes at once.
    sizes = [300_000 if n % 50 == 0 else 7000 + n for n in range(150)]
    saved = {f"t{n}": np.arange(size) + n for n, size in enumerate(sizes)}
    disk.save(disk.many, {name: oc.asarray(a) for name, a in saved.items()})
    found = safetensors.numpy.load_file(disk.many)
    assert found.keys() == saved.keys()
    assert all(np.array_equal(found[name], a) for name, a in saved.items())


def test_saves_take_the_values_at_the_call_and_land_in_order(disk):
    x = oc.zeros(2**18)
    futures = []
    for n in range(4):
        futures += [disk.save_async(path, x) for path in (disk.folder / f"{n}.npy", disk.npy)]
        x += 1
    assert [future.result() for future in futures] == [None] * 8
    assert all(np.all(np.load(disk.folder / f"{n}.npy") == n) for n in range(4))
    assert np.all(np.load(disk.npy) == 3)


def test_a_save_can_be_awaited(disk):
    async def save():
        await disk.save_async(disk.npy, oc.arange(3))

    asyncio.run(save())
    assert np.load(disk.npy).tolist() == [0, 1, 2]


def test_a_write_to_a_loaded_tensor_reaches_neither_the_file_nor_another_load(disk):
    np.save(disk.npy, np.zeros(2**18))
    x, y = disk.load(disk.npy), disk.load(disk.npy)
    x += 1
    assert oc.all(x == 1) and not oc.any(y) and not np.load(disk.npy).any()


def test_saving_a_failed_tensor_raises_its_error_and_keeps_the_old_file(disk):
    disk.save(disk.many, {"old": oc.ones(2)})
    before = set(disk.folder.iterdir())
    with pytest.raises(ZeroDivisionError):
        disk.save(disk.many, {"good": oc.ones(2), "bad": 1 // oc.arange(2)})
    assert list(safetensors.numpy.load_file(disk.many)) == ["old"]
    assert set(disk.folder.iterdir()) == before


@pytest.mark.parametrize(
    ("error", "name", "tensors"),
    [
        (FileNotFoundError, "absent/y.npy", lambda: oc.ones(2)),
        (ValueError, "y.txt", lambda: oc.ones(2)),
        (ValueError, "y.npy", lambda: oc.ones(2, oc.bfloat16)),
        (ValueError, "y.npy", lambda: {"a": oc.ones(2), "b": oc.ones(2)}),
        (ValueError, "y.safetensors", lambda: {"__metadata__": oc.ones(2)}),
    ],
)
def test_a_save_that_cant_be_done_raises_and_leaves_nothing(disk, error, name, tensors):
    before = set(disk.folder.iterdir())
    with pytest.raises(error) as raised:
        disk.save(disk.folder / name, tensors())
    assert isinstance(raised.value, oc.Error)
    assert set(disk.folder.iterdir()) == before


def test_a_load_of_what_isnt_there_names_it(disk):
    disk.save(disk.many, {"present": oc.ones(2)})
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        disk.load(disk.folder / "absent.npy").numpy()
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        disk.load_header(disk.folder / "absent.npy")
    with pytest.raises(LookupError, match=r"absent.*present"):
        disk.load(disk.many, "absent").numpy()
    with pytest.raises(LookupError, match="absent"):
        disk.load(disk.many, ["present", "absent"])["absent"].numpy()


@pytest.mark.parametrize("key", [3, (0, 0), [0], 1.5], ids=str)
def test_a_load_with_a_wrong_index_raises(disk, key):
    np.save(disk.npy, np.arange(3))
    with pytest.raises(IndexError):
        disk.load(disk.npy, index=key).numpy()


@pytest.mark.parametrize("length", [0, 5, 20, -1])
def test_a_file_that_is_cut_short_is_refused(disk, length):
    for path, name in [(disk.npy, ""), (disk.many, "x")]:
        disk.save(path, {name: oc.arange(100)})
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(oc.FileError, match=path.name):
            disk.load(path, name).numpy()


@pytest.mark.parametrize("dtype", ["object", "complex64", "U3", "datetime64[s]", "i4,f4"])
def test_a_file_of_another_dtype_is_refused(disk, dtype):
    np.save(disk.npy, np.zeros(2, dtype))
    with pytest.raises(oc.FileError):
        disk.load(disk.npy).numpy()


def test_a_worker_keeps_to_its_data_dir(tmp_path):
    inside = tmp_path / "data"
    inside.mkdir()
    np.save(tmp_path / "outside.npy", np.arange(3))
    (inside / "link.npy").symlink_to("../outside.npy")
    with oc.launch(1, threads=1, data_dir=inside) as cluster:
        (device,) = cluster.devices
        device.save("own.npy", oc.arange(2))
        assert device.load("own.npy").tolist() == np.load(inside / "own.npy").tolist() == [0, 1]
        for path in ("../outside.npy", tmp_path / "outside.npy", "link.npy"):
            with pytest.raises(PermissionError):
                device.load(path).numpy()
            with pytest.raises(PermissionError):
                device.save(path, oc.arange(2))
    assert np.load(tmp_path / "outside.npy").tolist() == [0, 1, 2]


def test_a_load_goes_to_the_given_device_and_a_save_takes_tensors_from_any(tmp_path):
    with oc.launch(2, threads=1) as cluster:
        a, b = cluster.devices
        path = tmp_path / "x.safetensors"
        oc.save(path, {"a": oc.ones(1, device=a), "b": oc.zeros(1, device=b), "host": np.arange(2)})
        found = oc.load(path, device=b)
        assert {x.device for x in found.values()} == {b}
        assert [found[name].tolist() for name in ("a", "b", "host")] == [[1], [0], [0, 1]]
