"""Every collective against NumPy, called on the whole group, on each rank, and in a trace."""

import numpy as np
import pytest
from ranks import COMBINERS, assert_on_ranks, combined, divided, exchanged, joined, placed
from strategies import DTYPES, cast, is_float, random_values

import opchain as oc

OPS = [*COMBINERS, "mean"]
BITWISE = ["and", "or", "xor"]


class Whole:
    """Group's methods, in the form of Rank's: they take and give an entry for each rank."""

    def __init__(self, group):
        self.group = group

    def __call__(self, name, parts, **options):
        method, root = getattr(self.group, name), options.get("root")
        if name in ("gather", "all_gather"):
            del options["counts"]
        if name in ("broadcast", "scatter"):
            return method(parts[options.pop("root")], **options)
        result = method(parts, **options)
        return result if root is None else [result if r.index == root else None for r in self.group]


class EachRank(Whole):
    def __call__(self, name, parts, **options):
        return [getattr(r, name)(x, **options) for r, x in zip(self.group, parts, strict=True)]


class Traced(Whole):
    def __call__(self, name, parts, **options):
        return self.group.function(lambda rank, x: getattr(rank, name)(x, **options))(parts)


@pytest.fixture(params=[Whole, EachRank, Traced])
def call(request, group):
    return request.param(group)


def arrays_for(group, dtype, shape):
    """Whole numbers, whose sums and products are exact in every dtype and order."""
    values = [random_values(dtype, shape, seed) for seed in range(len(group))]
    if is_float(dtype):
        return [cast(np.clip(np.round(cast(each, "float32")), -5, 5), dtype) for each in values]
    return values


def check(call, name, arrays, expected, layout="dense", **options):
    actual = call(name, placed(call.group, arrays, layout), **options)
    assert_on_ranks(call.group, actual, expected, ulps=int(options.get("op") == "mean"))


def only(value, root, size):
    return [value if rank == root else None for rank in range(size)]


def check_reductions(call, arrays, op="sum", layout="dense", axis=0):
    size, total = len(arrays), combined(arrays, op)
    check(call, "all_reduce", arrays, [total] * size, layout, op=op)
    check(call, "reduce", arrays, only(total, size - 1, size), layout, root=size - 1, op=op)
    if total.ndim:
        check(call, "reduce_scatter", arrays, divided(total, size, axis), layout, op=op, axis=axis)


def check_movements(call, arrays, layout="dense", axis=0):
    size, root, whole = len(arrays), len(arrays) // 2, joined(arrays, axis)
    along = {"axis": axis, "counts": None}
    check(call, "broadcast", arrays, [arrays[root]] * size, layout, root=root)
    check(call, "all_gather", arrays, [whole] * size, layout, **along)
    check(call, "gather", arrays, only(whole, root, size), layout, root=root, **along)
    if arrays[0].ndim:
        shares = divided(arrays[root], size, axis)
        check(call, "scatter", arrays, shares, layout, root=root, **along)
        check(call, "all_to_all", arrays, exchanged(arrays), layout)


def check_all(call, dtype, shape, **options):
    arrays = arrays_for(call.group, dtype, shape)
    check_reductions(call, arrays, **options)
    check_movements(call, arrays, **options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_moved_and_reduced_in_every_way(call, dtype):
    arrays = arrays_for(call.group, dtype, (6, 11))
    check_movements(call, arrays)
    for op in OPS:
        if op not in BITWISE or not is_float(dtype):
            check_reductions(call, arrays, op)


@pytest.mark.parametrize("shape", [(), (0,), (0, 7), (3, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_k5_tensors_with_no_axes_or_no_elements_keep_numpys_shapes(call, dtype, shape):
    check_all(call, dtype, shape)
    check_reductions(call, arrays_for(call.group, dtype, shape), "mean")


@pytest.mark.parametrize("layout", ["transposed", "stepped", "reversed", "offset"])
@pytest.mark.parametrize("shape", [(6, 5), (300, 101)], ids=str)
def test_c4_a_view_gives_what_a_dense_copy_does(call, shape, layout):
    check_all(call, "float32", shape, layout=layout)


@pytest.mark.parametrize("axis", [1, 2, -1, -3])
def test_any_axis_can_be_split_and_joined(call, axis):
    check_all(call, "int32", (3, 6, 9), axis=axis)


@pytest.mark.parametrize("count", [16_383, 16_386, 49_149, 49_155, 262_143, 1_100_001])
def test_sizes_around_64_kib_and_of_megabytes_arrive_whole(group, count):
    check_all(Whole(group), "int32", (count,))


@pytest.mark.parametrize("channel", ["tcp", "grpc"])
def test_every_channel_carries_every_collective(channel):
    with oc.launch(2, threads=1, arguments=[f"--channel={channel}"]) as cluster:
        pair = oc.Group(cluster.devices, timeout=30)
        assert pair[0].channel_to(1) == pair[1].channel_to(0) == channel
        for count in [0, 6, 16_386, 600_002]:
            check_all(Whole(pair), "float32", (count,))


@pytest.mark.parametrize("members", [[1], [2, 0]], ids=str)
@pytest.mark.parametrize("style", [Whole, EachRank, Traced])
def test_a_group_can_be_any_of_the_devices_in_any_order(workers, members, style):
    some = oc.Group([workers.devices[n] for n in members], timeout=30)
    for shape in [(), (0,), (4, 3), (40_000,)]:
        check_all(style(some), "float64", shape)


@pytest.mark.parametrize("counts", [[1, 4, 2], [0, 7, 0], [9000, 1, 20_000]], ids=str)
@pytest.mark.parametrize("axis", [0, -1])
def test_the_ranks_shares_may_be_uneven(call, counts, axis):
    arrays = arrays_for(call.group, "int64", (sum(counts), 2) if axis == 0 else (2, sum(counts)))
    whole, along = arrays[2], {"axis": axis, "counts": counts}
    shares = divided(whole, 3, **along)
    check(call, "scatter", arrays, shares, root=2, **along)
    check(call, "all_gather", shares, [whole] * 3, **along)
    check(call, "gather", shares, only(whole, 0, 3), root=0, **along)
    check(call, "reduce_scatter", arrays, divided(sum(arrays), 3, **along), **along)


@pytest.mark.parametrize("scale", [1, 5000])
def test_all_to_all_follows_its_table_of_counts(call, scale):
    counts = (np.array([[1, 0, 3], [0, 0, 0], [2, 0, 5]]) * scale).tolist()
    arrays = [random_values("int32", (sum(row), 2), seed) for seed, row in enumerate(counts)]
    check(call, "all_to_all", arrays, exchanged(arrays, counts), counts=counts)


@pytest.mark.parametrize("count", [100, 300_000])
def test_every_rank_gets_the_same_bits_at_every_size(group, count):
    arrays = [random_values("float32", (count,), seed) for seed in range(3)]
    results = [each.numpy() for each in group.all_reduce(arrays)]
    assert len({each.tobytes() for each in results}) == 1
    assert (
        group.all_reduce([a[:7] for a in arrays])[0].numpy().tobytes() == results[0][:7].tobytes()
    )
    np.testing.assert_allclose(results[0], sum(arrays), atol=1e-5)


@pytest.mark.parametrize("op", ["min", "max"])
def test_a_nan_on_any_rank_wins_an_extreme(group, op):
    arrays = list(np.where(np.eye(3, 4), np.nan, np.arange(12.0).reshape(3, 4)))
    assert_on_ranks(group, group.all_reduce(arrays, op), [combined(arrays, op)] * 3)


@pytest.mark.parametrize("shape", [(7, 2), (2, 0), (0, 4), (100_001, 4)], ids=str)
@pytest.mark.parametrize("axis", [0, -1])
def test_shard_divides_as_array_split_does_and_gather_undoes_it(group, shape, axis):
    array = random_values("float32", shape)
    for source in [array, oc.asarray(array, device=group.devices[1])]:
        parts = group.shard(source, axis)
        assert_on_ranks(group, parts, np.array_split(array, 3, axis))
        np.testing.assert_array_equal(group.gather(parts, axis=axis), array, strict=True)


def test_a_collective_is_issued_on_shapes_that_only_the_workers_know(group):
    parts = [oc.nonzero(x)[0] for x in placed(group, list(np.eye(3)))]
    assert [each.tolist() for each in group.all_reduce(parts)] == [[3]] * 3
    uneven = [oc.nonzero(x)[0] for x in placed(group, list(np.tri(3)))]
    assert group.all_gather(uneven)[1].tolist() == [0, 0, 1, 0, 1, 2]


def test_an_input_that_is_moved_to_shared_memory_keeps_its_values():
    with oc.launch(2) as cluster:
        group = oc.Group(cluster.devices)
        values = np.arange(1 << 18)
        parts = [oc.arange(len(values), device=device) for device in cluster.devices]
        for _ in range(5):
            assert np.array_equal(group.all_reduce(parts)[0].numpy(), 2 * values)
            cluster.sync()
        assert all(np.array_equal(part.numpy(), values) for part in parts)
