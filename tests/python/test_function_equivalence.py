"""A program gives the same bits and the same failures op by op and as one composite op."""

import contextlib
import math
import random

import numpy as np
import pytest
from fusing import launch
from hypothesis import given, note, settings
from hypothesis import strategies as st
from test_fusion import BINARY, DTYPES, REDUCTIONS, UNARY

import opchain as oc

SMALL = [(1,), (17,), (70,), (3, 5), (9, 9), (33, 2), (2, 67), (4, 4, 4), (3, 1, 19)]
DEGENERATE = [(), (0,), (0, 7), (3, 0)]
LARGE = [(2**18 + 77,), (521, 521), (3, 90_001), (66, 66, 66)]
TENSORS = ["a", "b", "c", "d", "captured"]
FAILURES = (oc.OpFailedError, oc.OutOfRangeError, oc.ScalarOverflowError)
EACH_DTYPE = list(dict.fromkeys(DTYPES))


@pytest.fixture(scope="module")
def devices():
    with launch("off") as plain, launch("hot") as fusing:
        yield plain.devices[0], fusing.devices[0]


@contextlib.contextmanager
def forgiving():
    """A scope that may leave failures unseen."""
    with oc.Scope() as scope:
        yield
        with contextlib.suppress(*FAILURES):
            scope.sync()


def outcome(x):
    """The spec, and the elements as integers with one NaN for all, or else the failure."""
    try:
        values = (oc.astype(x, oc.float32) if x.dtype is oc.bfloat16 else x).numpy()
    except FAILURES as error:
        return f"{x.dtype}{x.shape}", np.array(f"{type(error).__name__} in {error.op}")
    if values.dtype.kind == "f":
        values[np.isnan(values)] = np.nan
    return f"{x.dtype}{x.shape}", values.view(f"u{values.itemsize}")


def assert_same(actual, expected, what):
    assert actual[0] == expected[0], what
    np.testing.assert_array_equal(actual[1], expected[1], what, strict=True)


class Program:
    """Random statements on TENSORS, an int `n` and a float `r`. One seed gives one program."""

    def __init__(self, seed, shape, device, faulty):
        self.seed, self.shape, self.faulty = seed, shape, faulty
        self.rng = random.Random(seed)
        self.dtypes = self.rng.choices(DTYPES, k=self.rng.randint(1, 2)) + ["int32"] * faulty
        self.statements, self.names = [], list(TENSORS)
        with forgiving():
            self.values = self.inputs(0, device)[0] | {"oc": oc}
            for _ in range(self.rng.choice([3, 6, 10, 16])):
                self.extend()
        del self.values
        self.results = [name for name in self.names[:-1] if self.rng.random() < 0.3]
        self.results.append(self.names[-1])

    def inputs(self, call, device):
        """The values by name, and their bases. Each call has the same layouts, and new data."""
        rng, data = random.Random(self.seed), np.random.default_rng([self.seed, call])
        values, bases = {"n": int(data.integers(0, 5)), "r": float(data.normal())}, []
        for name in TENSORS:
            shape = [rng.choice([n, 1]) if name == "d" else n for n in self.shape]
            order = sorted(range(len(shape)), key=rng.choice([int, lambda _: rng.random()]))
            steps = [rng.choice([1, 1, 1, 1, -1, 2]) for _ in shape]
            stored = np.asarray(data.normal(0, 20, [shape[n] * abs(steps[n]) for n in order]))
            if rng.random() < 0.2 and stored.size:
                stored.flat[data.integers(stored.size, size=4)] = [np.nan, np.inf, -0.0, 1e-40]
            x = oc.astype(oc.asarray(stored, device=device), rng.choice(self.dtypes))
            if self.faulty and data.random() < 0.1:
                x = oc.astype(oc.ones(x.shape, oc.int8, device=device) // 0, x.dtype)
            bases.append(x)
            if set(steps) - {1} or order != sorted(order):
                x = oc.permute_dims(x, np.argsort(order).tolist())
                x = x[tuple(slice(None, None, step) for step in steps)]
            broadcast = name == "d" and rng.random() < 0.5
            values[name] = oc.broadcast_to(x, self.shape) if broadcast else x
        return values, bases

    def statement(self, name):
        pick = self.rng.choice
        x, z = pick(self.names + self.names[-2:] * 3), pick(self.names)
        y = pick([z, z, z, pick(["n", "r", "3", "0.1", "True", "(n + 1)", "(r * n)"])])
        shape = self.values[x].shape
        axis = self.rng.randrange(len(shape) or 1)
        length = shape[axis] if shape else 1
        before = ":, " * axis
        key = f"{before}{pick(['1:', ':-1', '::2', '::-1', '0', '-1', 'None'])}, ..."
        limit = max(length, 1) + self.faulty * pick([0, 0, 2])
        indices = f"(oc.arange(4, device={x}.device) * 5 + n) % {limit}"
        pointwise = [f"oc.{pick(UNARY.split())}({x})", f"oc.where({z} > 0, {x}, {y})"]
        pointwise += [f"oc.{pick(BINARY.split())}({', '.join(self.rng.sample([x, y], 2))})"] * 4
        pointwise += [f"oc.astype({x}, oc.{pick(self.dtypes + DTYPES)})", f"{x}.copy()"]
        pointwise += [f"oc.astype({x}, oc.int32) {pick(['//', '%'])} n"] * 3 * self.faulty
        views = [f"{x}[{key}]", f"{x}[{key}]", f"{x}.mT", f"oc.flip({x})"]
        views += [f"oc.reshape({x}, (-1,), copy=True)", f"oc.broadcast_to({x}, {(2, *shape)})"]
        reduction = pick(REDUCTIONS.split())
        others = [f"oc.{reduction}({x}, axis={pick([None, axis])}, keepdims={pick([True, False])})"]
        others += others * 2 + [f"oc.take({x}, {indices}, axis={axis})", f"{x}[{before}{indices}]"]
        others += [f"oc.{pick(['sort', 'argsort', 'cumulative_sum', 'softmax'])}({x}, axis={axis})"]
        others += [f"oc.concat([{x}, {z}], axis={axis})"]
        if len(shape) < 2 or shape[-2] < 600:
            others += [f"{x} @ {z}{'.mT' * (len(shape) > 1)}"] * 2
        update = pick(["+=", "*=", "-="])
        writes = [f"{x} {update} {y}", f"{x}[{key}] {update} {y}", f"{x}[{key}] = n"]
        writes += [f"{x}[{key}] {pick([update, '='])} {z}[{key}]", f"{x}[{z} > 0] = 1"]
        writes += [f"{x}[{before}{indices}] {pick([update, '='])} {pick(['n', '2'])}"]
        forms = pick([pointwise] * 4 + [views, others, others, writes, writes])
        return pick(forms) if forms is writes else f"{name} = {pick(forms)}"

    def extend(self):
        name = f"v{len(self.statements)}"
        statement = self.statement(name)
        # What is wrong for its dtypes or shapes is left out.
        with contextlib.suppress(oc.InvalidArgumentError):
            exec(statement, self.values)
            self.statements.append(statement)
            self.names += [name] * (name in self.values)

    def source(self):
        lines = ["global captured", *self.statements, f"return [{', '.join(self.results)}]"]
        return "\n    ".join(["def f(a, b, c, d, n, r):", *lines])

    def outcomes(self, device, wrap):
        """Of the results and the inputs' bases, for two calls that capture the same tensor."""
        found = []
        with forgiving():
            first, first_bases = self.inputs(0, device)
            space = {"oc": oc, "captured": first["captured"]}
            exec(self.source(), space)
            f = wrap(space.pop("f"))
            for values, bases in [(first, first_bases), self.inputs(1, device)]:
                del values["captured"]
                found += map(outcome, [*f(*map(values.get, "abcdnr")), *bases])
            return [*found, outcome(first_bases[-1])]


def compare(devices, seed, shape, faulty):
    """Returns how many tensors failed, and how many there were."""
    program = Program(seed, shape, devices[0], faulty)
    note(program.source())
    expected = program.outcomes(devices[0], lambda f: f)
    for device in devices:
        actual = program.outcomes(device, oc.function)
        for n, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"tensor {n} on device {devices.index(device)}")
    return sum(values.dtype.kind == "U" for _, values in expected), len(expected)


@pytest.mark.parametrize(
    ("shapes", "share", "faulty"),
    [(SMALL, 1.2, False), (SMALL, 1, True), (LARGE, 0.12, False), (LARGE, 0.08, True)]
    + [([shape], 0.3, True) for shape in DEGENERATE],
    ids=["small", "small-failing", "large", "large-failing", *map(str, DEGENERATE)],
)
def test_random_programs_give_the_same_bits_and_failures(devices, shapes, share, faulty):
    counts = []

    @settings(max_examples=int(share * settings().max_examples), phases=["generate"])
    @given(st.integers(0, 2**32), st.sampled_from(shapes))
    def check(seed, shape):
        counts.append(compare(devices, seed, shape, faulty))

    check()
    failed, total = np.sum(counts, axis=0)
    assert failed < total / 2
    assert failed > 0 or not (faulty and shapes is SMALL)


@pytest.mark.parametrize("shape", DEGENERATE, ids=str)
def test_shapes_without_axes_or_elements_give_numpys_results(devices, shape):
    def f(xp, x, rate):
        y = xp.abs(x * rate - 5) + x
        x += 1
        return y, xp.sum(y * 2), xp.sum(y, axis=0 if shape else None), y.T[..., None], x

    for device in devices:
        results = oc.function(f)(oc, oc.full(shape, 3.0, device=device), 0.5)
        for actual, expected in zip(results, f(np, np.full(shape, 3.0), 0.5), strict=True):
            np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


def attempt(f, x, number):
    """A number that doesn't fit is refused if it is plain, and fails its op if it is traced."""
    try:
        found = outcome(f(x, number))
    except (ValueError, OverflowError):
        return "error", np.array(0)
    return ("error", np.array(0)) if found[1].dtype.kind == "U" else found


def assign(x, number):
    y = x.copy()
    y[::2] = number
    return y


# Some floats are just past a tie in a narrow dtype, where rounding twice goes the other way.
NUMBERS = [0, 1, 2, 3, -1, 127, 200, -129, 70_000, 2**24 + 1, 2**60 + 2**36 + 1, -(2**63), 2**63]
NUMBERS += [0.1, 0.5, 2.0, -1.0, -0.0, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 7e4, 1e-40, 1e300]
NUMBERS += [math.inf, math.nan]
USES = {
    "multiply": lambda x, number: x * number,
    "divide": lambda x, number: x / number,
    "pow": lambda x, number: x**number,
    "less": lambda x, number: number < x,
    "where": lambda x, number: oc.where(x > 1, x, number),
    "maximum": lambda x, number: oc.maximum(number, x),
    "assign": assign,
}


@pytest.mark.parametrize("use", USES)
def test_a_traced_number_gives_the_bits_of_a_plain_one_in_every_dtype(devices, use):
    data = np.append(np.random.default_rng(0).normal(0, 9, 300), [0, -0.0, 1, np.inf, -np.inf])
    traced, different = oc.function(USES[use]), []
    with forgiving():
        for dtype in EACH_DTYPE:
            x = oc.astype(oc.asarray(data, device=devices[1]), dtype)
            for number in NUMBERS:
                actual, expected = (attempt(f, x, number) for f in (traced, USES[use]))
                if actual[0] != expected[0] or not np.array_equal(actual[1], expected[1]):
                    different.append((dtype, number, actual[0], expected[0]))
    assert not different


@pytest.mark.parametrize(
    "statements",
    [
        "y = x * (r * n - 1 / r) + n // 2 + abs(-r) ** 2",
        "x[n] = r; x[n, n] += n; y = x[:, n] + x[-n]",
        "y = oc.full_like(x, r) + oc.full(3, n, oc.float32)",
        "y = x * oc.asarray(r)",
        "y = x * oc.sqrt(r)",
        "y = x + ((r > 0) + (n > 0))",
        "n += 1; y = x * n",
        "k = n * 2; m = k; m += 1; y = x * k",
        "x[n][0] = 9; y = x",
        "row = x[n]; x += 1; y = row + 0",
    ],
)
def test_code_with_traced_numbers_means_what_it_does_with_plain_ones(devices, statements):
    space = {"oc": oc}
    exec(f"def f(x, n, r): {statements}; return y", space)
    found = []
    with forgiving():
        for f in (oc.function(space["f"]), space["f"]):
            x = oc.asarray(np.arange(9, dtype="float32").reshape(3, 3), device=devices[1])
            found.append([outcome(f(x, 2, 0.1)), outcome(x)])
    for actual, expected in zip(*found, strict=True):
        assert_same(actual, expected, statements)


def test_a_write_to_a_flattened_transposed_argument_doesnt_reach_it(devices):
    def f(x):
        flat = oc.reshape(x, (-1,))
        flat += 1

    for call in (f, oc.function(f)):
        x = oc.zeros((2, 3), device=devices[1])
        with contextlib.suppress(oc.InvalidArgumentError):
            call(x.T)
        assert not oc.any(x)


@pytest.mark.parametrize("captured", [False, True], ids=["argument", "captured"])
@pytest.mark.parametrize("write", ["pass", "x[0] = 1", "x += y"])
@pytest.mark.parametrize("view", ["a.T", "a[:, ::2].T", "(a.T + 1)[1:]"])
def test_a_sum_over_a_view_adds_in_the_same_order(devices, view, write, captured):
    """Among random programs, few have a sum that is long and precise enough to show its order."""
    found = []
    for wrap in (oc.function, lambda f: f):
        a = oc.asarray(np.random.default_rng(0).normal(0, 1, (300, 200)), device=devices[1])
        x = eval(view, {"a": a})
        space = {"oc": oc, "outside": x, "y": oc.ones(x.shape, device=x.device)}
        exec(f"def f(x=outside): {write}; return oc.sum(x)", space)
        found.append(wrap(space["f"])(*[x] * (not captured)).item())
    is_copied = write != "pass" and not captured
    assert found[0] == (pytest.approx(found[1], rel=1e-12) if is_copied else found[1])
