"""Counter-based random numbers. The seeds are fixed, so no statistical check can flake."""

import math

import numpy as np
import pytest
import scipy.stats
from strategies import FLOATS, INTEGERS, LARGE, cast, fetched

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

# Five standard errors of a mean of LARGE values of variance 1.
NOISE = 5 / math.sqrt(LARGE)
# Counter, key and result, each as two words, from Random123's kat_vectors for threefry2x32 20.
KNOWN_ANSWERS = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
]


def joined(words):
    return words[0] | words[1] << 32


def threefry(key, counters):
    """Threefry-2x32-20 of a vector of uint64 counters."""
    words = [key % 2**32, key >> 32, 0x1BD11BDA ^ key % 2**32 ^ key >> 32]
    low, high = counters.astype("uint32") + words[0], (counters >> 32).astype("uint32") + words[1]
    for n in range(1, 6):
        for rotation in (13, 15, 26, 6) if n % 2 else (17, 29, 16, 24):
            low += high
            high = (high << rotation | high >> 32 - rotation) ^ low
        low += words[n % 3]
        high += (words[(n + 1) % 3] + n) % 2**32
    return joined([low.astype("uint64"), high.astype("uint64")])


def sample(name, dtype, key):
    x = getattr(oc.random, name)(key, LARGE, getattr(oc, dtype))
    assert (x.dtype.name, x.shape) == (dtype, (LARGE,))
    return cast(fetched(x), "float64")


@pytest.mark.parametrize("answer", KNOWN_ANSWERS)
def test_the_generator_gives_the_known_answers_of_random123(answer):
    counter, key, result = map(joined, answer)
    assert threefry(key, np.array([counter], "uint64")).item() == result
    # Positions reach only small counters, and fold_in only those with the top bit set.
    make = oc.random.fold_in if counter else lambda key, _: oc.random.bits(key)
    assert make(oc.random.key(key), counter).item() == result


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 0), (2, 3, 17), (LARGE,)], ids=str)
def test_bits_are_the_generator_at_each_row_major_position(shape):
    expected = threefry(2**63 + 12345, np.arange(math.prod(shape), dtype="uint64")).reshape(shape)
    actual = oc.random.bits(oc.random.key(2**63 + 12345), shape).numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_split_and_fold_in_make_the_same_keys_and_none_of_the_parents_bits():
    key = oc.random.key(1)
    keys = oc.random.split(key, 1000).tolist()
    assert oc.random.fold_in(key, oc.arange(1000, dtype=oc.int16)).tolist() == keys
    assert oc.random.fold_in(key, 7).item() == keys[7]
    assert len({*keys, *oc.random.bits(key, 1000).tolist()}) == 2000


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_fills_the_unit_interval_and_never_reaches_one(dtype):
    x = sample("uniform", dtype, oc.random.key(2))
    assert 0 <= x.min() < 0.001
    assert 0.99 < x.max() < 1
    assert scipy.stats.chisquare(np.bincount((x * 256).astype(int), minlength=256)).pvalue > 1e-4


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_has_the_moments_and_the_tails_of_the_distribution(dtype):
    x = sample("normal", dtype, oc.random.key(3))
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(x**power) - moment) < NOISE * math.sqrt(variance)
    assert 4 < abs(x).max() < 6
    assert scipy.stats.kstest(x, "norm").statistic < NOISE / 2


@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_related_keys_and_neighbouring_positions_are_uncorrelated(name):
    key = oc.random.key(4)
    keys = [
        key,
        oc.random.key(5),
        *oc.random.split(key, 3),
        *oc.random.split(oc.random.split(key)[0]),
    ]
    streams = [sample(name, "float32", each) for each in keys]
    correlations = np.corrcoef([*streams, np.roll(streams[0], 1)])
    assert abs(correlations - np.eye(len(correlations))).max() < NOISE


def test_a_keys_normals_are_independent_of_what_its_children_draw():
    key = oc.random.key(6)
    parent = sample("normal", "float64", key)
    drawn = [sample("uniform", "float64", child) for child in oc.random.split(key)]
    assert abs(np.corrcoef([parent, abs(parent)], drawn)[:2, 2:]).max() < NOISE


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_cover_their_range_evenly_up_to_the_ends_of_the_dtype(dtype):
    limits = np.iinfo(dtype)
    # `high` itself must fit 64 bits, so only `bits` reaches the last uint64.
    for low in (limits.min, min(limits.max + 1, 2**64 - 1) - 10):
        x = oc.random.integers(oc.random.key(7), 10_000, low, low + 10, getattr(oc, dtype))
        values, counts = np.unique(x.numpy(), return_counts=True)
        assert (x.dtype.name, values.tolist()) == (dtype, list(range(low, low + 10)))
        assert scipy.stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("count", [0, 1, 17, LARGE])
def test_a_permutation_has_each_number_once(count):
    x = oc.random.permutation(oc.random.key(8), count).numpy()
    np.testing.assert_array_equal(np.sort(x), np.arange(count), strict=True)


def test_every_permutation_is_as_likely():
    drawn = oc.stack(
        [oc.random.permutation(key, 3) for key in oc.random.split(oc.random.key(9), 600)]
    )
    _, counts = np.unique(drawn.numpy(), axis=0, return_counts=True)
    assert len(counts) == 6
    assert scipy.stats.chisquare(counts).pvalue > 1e-4


def test_another_worker_with_other_threads_draws_the_same_numbers():
    here = oc.random.normal(oc.random.key(10), LARGE, oc.float32).numpy()
    with oc.launch(1, threads=3) as other:
        there = oc.random.normal(oc.random.key(10, device=other.devices[0]), LARGE, oc.float32)
        assert there.device == other.devices[0]
        np.testing.assert_array_equal(there.numpy(), here)


WRONG_CALLS = {
    "a seed for a key": (ValueError, lambda key: oc.random.bits(oc.asarray(0), 2)),
    "several keys": (ValueError, lambda key: oc.random.uniform(oc.random.split(key), 2)),
    "a negative count": (ValueError, lambda key: oc.random.split(key, -1)),
    "a negative extent": (ValueError, lambda key: oc.random.normal(key, (2, -1))),
    "real data": (TypeError, lambda key: oc.random.fold_in(key, 0.5)),
    "uniform integers": (TypeError, lambda key: oc.random.uniform(key, 2, oc.int32)),
    "real integers": (TypeError, lambda key: oc.random.integers(key, 2, 0, 5, oc.float32)),
    "an empty range": (ValueError, lambda key: oc.random.integers(key, 2, 5, 5)),
    "a range beyond the dtype": (
        OverflowError,
        lambda key: oc.random.integers(key, 2, 0, 257, oc.uint8),
    ),
}


@pytest.mark.parametrize("fault", WRONG_CALLS)
def test_a_wrong_call_raises_at_once(fault):
    error, call = WRONG_CALLS[fault]
    with pytest.raises(error):
        call(oc.random.key(0))
