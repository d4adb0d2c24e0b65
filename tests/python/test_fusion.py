"""Fusion changes no bit and no failure, and spares memory and compiles."""

import contextlib
import operator
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import worker_status
from fusing import endless, launch, queued_together, wait_until
from hypothesis import given, settings
from hypothesis import strategies as st

import opchain as oc

FLOATS = ["float16", "bfloat16", "float32", "float32", "float64"]
DTYPES = ["bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), *FLOATS * 2]
UNARY = """abs negative square sign sqrt rsqrt reciprocal exp expm1 log log1p log2 sin cos tan tanh
    asinh atan erf sigmoid relu gelu silu floor ceil round trunc isnan isfinite logical_not
    bitwise_invert"""
BINARY = """add add add subtract subtract multiply multiply multiply divide divide floor_divide
    remainder pow maximum minimum atan2 hypot logaddexp nextafter less greater_equal equal
    logical_xor bitwise_and bitwise_xor bitwise_left_shift bitwise_right_shift"""
REDUCTIONS = "sum sum mean prod min max argmin argmax all any count_nonzero var logsumexp"
UPDATES = [operator.iadd, operator.imul, operator.isub]
SMALL = [(), (1,), (17,), (70,), (3, 5), (9, 9), (33, 2), (2, 67), (4, 4, 4), (3, 1, 19), (0, 3)]
LARGE = [(2**18 + 77,), (601, 601), (3, 100_003), (100_003, 3), (70, 70, 70), (5, 300, 201)]


class Program:
    """A random expression graph, which is the same on each device for one seed."""

    def __init__(self, seed, shape, device):
        self.rng, self.shape, self.device = random.Random(seed), shape, device
        self.data = np.random.default_rng(seed)
        self.dtypes = self.rng.choices(DTYPES, k=self.rng.randint(1, 3))
        order = self.rng.choice([None, self.rng.sample(range(len(shape)), len(shape))])
        self.inputs = [self.make_input(shape, order) for _ in range(3)]
        self.inputs.append(self.make_input([self.rng.choice([n, 1]) for n in shape], None))

    def make_input(self, shape, order):
        """A function that gives a tensor of `shape`, by issuing views if it has a layout."""
        order = order or range(len(shape))
        steps = [self.rng.choice([1, 1, 1, 1, 1, -1, 2]) for _ in shape]
        stored = [shape[axis] * abs(steps[axis]) for axis in order]
        values = np.asarray(self.data.standard_normal(stored, "float32") * self.rng.choice([1, 50]))
        if values.size and self.rng.random() < 0.25:
            values.flat[self.data.integers(values.size, size=5)] = [np.nan, np.inf, -0.0, 0, 1e-40]
        base = oc.asarray(values, self.rng.choice(self.dtypes), device=self.device)
        if set(steps) <= {1} and list(order) == sorted(order):
            return lambda: base
        key = tuple(slice(None, None, step) for step in steps)
        return lambda: oc.permute_dims(base, np.argsort(order).tolist())[key]

    def operand(self, values):
        return self.rng.choice(values[-4:]) if self.rng.random() < 0.5 else self.leaf()

    def leaf(self):
        return self.rng.choice(self.inputs)()

    def node(self, values):
        x, kind = values[-1] if self.rng.random() < 0.8 else self.operand(values), self.rng.random()
        y = self.rng.choice([0, 3, -2, 0.1, True]) if self.rng.random() < 0.3 else None
        y = self.operand(values) if y is None else y
        if kind < 0.2:
            return getattr(oc, self.rng.choice(UNARY.split()))(x)
        if kind < 0.7:
            return getattr(oc, self.rng.choice(BINARY.split()))(*self.rng.sample([x, y], 2))
        if kind < 0.78:
            return oc.astype(x, self.rng.choice(self.dtypes + DTYPES[:1] + FLOATS))
        if kind < 0.86:
            return oc.where(self.operand(values) > 0, x, y)
        if kind < 0.96:
            return self.rng.choice(UPDATES)(x, y)
        return x.T if x.shape == x.shape[::-1] else oc.flip(x)

    def reduced(self, x):
        name = self.rng.choice(REDUCTIONS.split())
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(0, x.ndim))) or None
        axis = axes[0] if axes and name.startswith("arg") else axes
        return getattr(oc, name)(x, axis=axis, keepdims=self.rng.random() < 0.3)

    def outputs(self):
        values = [self.inputs[0]()]
        for _ in range(self.rng.choice([3, 5, 8, 8, 12, 45])):
            # An op that isn't defined for its dtypes is left out.
            with contextlib.suppress(oc.InvalidArgumentError):
                values.append(self.node(values))
        if self.rng.random() < 0.6:
            with contextlib.suppress(oc.InvalidArgumentError):
                values.append(self.reduced(values[-1]))
        # Inputs that are dropped can be written over.
        if self.rng.random() < 0.5:
            self.inputs.clear()
        return [x for x in values[:-1] if self.rng.random() < 0.15] + values[-1:]


def bits(x):
    """The elements as integers with one NaN for all, or the failure."""
    try:
        values = (oc.astype(x, oc.float32) if x.dtype is oc.bfloat16 else x).numpy()
    except oc.OpFailedError as error:
        return np.array(f"{error.code} in {error.op}")
    if values.dtype.kind == "f":
        values[np.isnan(values)] = np.nan
    return values.view(f"u{values.itemsize}")


def results(seed, shape, device):
    with oc.Scope() as scope:
        program = Program(seed, shape, device)
        scope.sync()
        with queued_together(device):
            outputs = program.outputs()
        found = [bits(x) for x in outputs]
        with contextlib.suppress(oc.OpFailedError):
            scope.sync()
    return found


@pytest.mark.parametrize(("shapes", "share"), [(SMALL, 1), (LARGE, 0.4)], ids=["small", "large"])
def test_random_graphs_give_the_same_bits_fused_or_not_with_any_threads(shapes, share):
    examples = int(share * settings().max_examples)
    with contextlib.ExitStack() as stack:
        devices = {
            (fusion, threads): stack.enter_context(launch(fusion, threads)).devices[0]
            for fusion in ("off", "always")
            for threads in (1, 2, 3, 8)
        }

        @settings(max_examples=examples, phases=["generate"])
        @given(st.integers(0, 2**32), st.sampled_from(shapes))
        def compare(seed, shape):
            found = {name: results(seed, shape, device) for name, device in devices.items()}
            for name, outputs in found.items():
                for actual, expected in zip(outputs, found["off", 1], strict=True):
                    np.testing.assert_array_equal(actual, expected, str(name), strict=True)

        compare()
        for (fusion, _), device in devices.items():
            fused = worker_status(device)["fused_ops"]
            assert fused == 0 if fusion == "off" else fused > 2 * examples


@pytest.mark.parametrize("name", sorted(set(REDUCTIONS.split()) - {"var", "logsumexp"}))
def test_each_reduction_takes_in_its_producers_and_keeps_its_bits(name):
    a = np.random.default_rng(0).standard_normal((530, 510), "float32")
    found = []
    for fusion, threads in [("off", 1), ("always", 3)]:
        with launch(fusion, threads) as cluster:
            (device,) = cluster.devices
            x = oc.asarray(a)
            with queued_together(device):
                outputs = [getattr(oc, name)(x * 0.01 + 1, axis=axis) for axis in (None, 0, 1)]
            found.append([bits(output).tolist() for output in outputs])
            assert fusion == "off" or worker_status(device)["fused_ops"] >= 9
    assert found[0] == found[1]


def chain(x, scale=2.0):
    with queued_together(x.device):
        y = (x * scale + 1) * x - 3
    return y


@pytest.mark.parametrize(
    ("fusion", "size", "repeats", "fuses"),
    [
        ("hot", 2**14, 1, False),
        ("hot", 16, 30, False),
        ("hot", 2**17, 30, True),
        ("hot", 2**22, 1, True),
        ("off", 2**22, 3, False),
        ("always", 1, 1, True),
    ],
)
def test_the_mode_decides_which_runs_are_fused(fusion, size, repeats, fuses):
    with oc.launch(1, threads=2) if fusion == "hot" else launch(fusion) as cluster:
        x = oc.full(size, 2, oc.float32)
        for _ in range(repeats):
            assert np.all(chain(x).numpy() == 7)
        assert (worker_status(cluster.devices[0])["fused_ops"] > 0) == fuses


@pytest.mark.parametrize(("finish", "arrays"), [(oc.negative, 1), (oc.sum, 0)])
def test_intermediates_take_no_memory(finish, arrays):
    with launch("always") as cluster:
        x = oc.ones(2**20)
        with queued_together(x.device):
            y = finish((x + 1) * (x + 2) + (x + 3) * (x + 4))
        assert np.all(y.numpy() == (-26 if arrays else 26 * x.size))
        peak = worker_status(cluster.devices[0])["peak_bytes"]
        assert peak < (1.01 + arrays) * x.nbytes


def test_an_intermediate_that_is_kept_fetched_or_published_has_its_values():
    with launch("always") as cluster:
        x = oc.arange(100.0)
        with queued_together(x.device):
            kept = x * 2
            fetched = kept * 3 + 1
            published = fetched * 2 + 1
            last = published * 2 + 1
            future = fetched.fetch()
            oc.publish("middle", published)
            del fetched, published
        cluster.sync()
        found = [kept, future.result(), cluster.lookup("middle"), last]
        assert [float(each[1]) for each in found] == [2, 7, 15, 31]
        assert worker_status(x.device)["fused_ops"] == 7


def test_a_failing_op_in_a_run_fails_only_its_dependants():
    with launch("always"):
        x = oc.arange(1000)
        with queued_together(x.device):
            before = x * 2 + 2
            quotient = before // (x - 999)
            dependant = quotient * 2 + 1
            beside = before * 3 + 1
        for failed in (quotient, dependant):
            with pytest.raises(ZeroDivisionError) as raised:
                failed.numpy()
            assert raised.value.op == "floor_divide"
        assert before.tolist() == list(range(2, 2002, 2))
        assert beside.tolist() == list(range(7, 6007, 6))
        assert worker_status(x.device)["fused_ops"] >= 4


def test_a_run_whose_outputs_dont_fit_fails_only_those_that_dont():
    with oc.launch(1, memory_limit="20MiB", arguments=["--fusion=always"]):
        x = oc.ones(2**20)
        with queued_together(x.device):
            fits = x * 2 + 1
            too_much = fits * 2 + 1
        with pytest.raises(oc.OutOfMemoryError):
            too_much.numpy()
        assert np.all(fits.numpy() == 3)


@pytest.mark.parametrize("threads", [1, 3])
def test_cancelling_stops_a_fused_run_and_frees_its_memory(threads):
    with launch("always", threads) as cluster:
        (device,) = cluster.devices
        x = endless(device)
        with oc.Scope() as scope:
            # Unfused, the first intermediate would fail for lack of memory.
            with queued_together(device):
                total = oc.sum(oc.sin(x * 2 + 1))
            after = total + 1
        # All that is left in the queue is the run, and what follows it.
        wait_until(lambda: worker_status(device)["queued_ops"] == 5)
        assert chain(oc.asarray([2.0])).tolist() == [7]
        scope.cancel()
        for cancelled in (total, after):
            with pytest.raises(oc.CancelledError):
                cancelled.numpy()
        del x, total, after, cancelled
        cluster.sync()
        assert worker_status(device)["queued_ops"] == 0
        assert worker_status(device)["used_bytes"] == 0


@pytest.mark.parametrize("fusion", ["off", "always"])
def test_other_sizes_and_scalars_need_no_new_kernel(fusion):
    with launch(fusion, 2, "--kernel-cache", "") as cluster:
        # The sum that holds up the queue may be cancelled before it has compiled its kernels.
        oc.sum(endless(cluster.devices[0])[: 2**24]).item()
        chain(oc.asarray(np.ones(100))).numpy()
        first = worker_status(cluster.devices[0])
        for shape, scale in [(2, 0.0), (1025, 1.0), ((7, 9), -2.5), (2**19, 1e300)]:
            assert np.all(chain(oc.asarray(np.ones(shape)), scale).numpy() == scale + 1 - 3)
        last = worker_status(cluster.devices[0])
        assert last["kernel_compiles"] == first["kernel_compiles"] > 0
        assert last["kernel_hits"] >= first["kernel_hits"] + 4


def test_a_kernel_that_many_threads_want_at_once_is_compiled_once():
    with launch("always", 8, "--kernel-cache", "") as cluster:
        x = oc.asarray(np.zeros(2**16))
        cluster.sync()
        before = worker_status(x.device)["kernel_compiles"]
        barrier = threading.Barrier(8)

        def ask(_):
            barrier.wait()
            return np.all(oc.cosh(x).numpy() == 1)

        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(ask, range(8)))
        assert worker_status(x.device)["kernel_compiles"] == before + 1
