"""Views and writes give NumPy's results or raise, and the usual writes need no new memory."""

import copy
import math
import operator
import random
import re

import numpy as np
import pytest
from conftest import worker_status
from hypothesis import given, note, settings
from hypothesis import strategies as st

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

REFUSALS = "depends on its layout|without a copy"


class Model:
    """Runs each statement of a random program on NumPy and on opchain."""

    def __init__(self, rng):
        self.rng = rng
        self.numpy = {"xp": np, "np": np, "copy": copy}
        self.opchain = self.numpy | {"xp": oc}
        self.names = []
        self.made = 0

    def basic_key(self, shape):
        def item(n):
            ends = [None, None, None, *range(-n, n + 1)]
            step = self.rng.choice([None, None, -1, 2, -2])
            if n and self.rng.random() < 0.25:
                return self.rng.randrange(-n, n)
            return slice(self.rng.choice(ends), self.rng.choice([None, *ends[:3], n - 1]), step)

        key = [item(n) for n in shape[: self.rng.randint(0, len(shape))]]
        if self.rng.random() < 0.2 and len(shape) < 4:
            key.insert(self.rng.randint(0, len(key)), None)
        return f"{(*key, ...)}"

    def advanced_key(self, name, shape):
        keys = [f"{name} % 2 == 0"]
        if shape and all(shape):
            first, last = ([self.rng.randrange(n) for _ in "ab"] for n in (shape[0], shape[-1]))
            keys += [f"{first}", f"..., {last}", f"np.arange({shape[0]}) % 2 == 0"]
            keys += [f"{first}, ..., {last}", f"::-1, ..., {last}", f"0, ..., {last}"] * (
                len(shape) > 1
            )
        return self.rng.choice(keys)

    def other_shape(self, size):
        shape = []
        for _ in range(self.rng.randint(0, 2)):
            shape.append(self.rng.choice([n for n in range(1, max(size, 1) + 1) if size % n == 0]))
            size //= shape[-1]
        return (*shape, size)

    def operand(self, shape):
        """A number, or an array that broadcasts to `shape`: often one that shares memory."""
        fitting = [
            form.format(name)
            for name in self.names
            for form in ("{}", "{}.T", "xp.flip({})")
            if (own := np.shape(eval(form.format(name), self.numpy)))
            == shape[len(shape) - len(own) :]
        ]
        fresh = f"xp.reshape(xp.arange({math.prod(shape)}), {shape})"
        return self.rng.choice([str(self.rng.randint(100, 999)), fresh, *fitting])

    def view(self, x, a):
        forms = [f"{x}[{self.basic_key(a.shape)}]"] * 4 + [f"{x}.T", f"xp.asarray({x})"]
        forms += [f"xp.reshape({x}, {self.other_shape(a.size)})"] * 4
        forms += [f"xp.reshape({x}, {self.other_shape(a.size)}, copy=False)"]
        forms += [f"xp.astype({x}, {x}.dtype, copy=False)", f"xp.real({x})"]
        if a.ndim < 4:
            forms += [f"xp.broadcast_to({x}, {(2, *a.shape)})", f"xp.expand_dims({x}, axis=-1)"]
        if a.ndim:
            axis = self.rng.randrange(a.ndim)
            order = tuple(self.rng.sample(range(a.ndim), a.ndim))
            forms += [f"xp.flip({x}, axis={axis})", f"xp.moveaxis({x}, {axis}, -1)"]
            forms += [f"xp.permute_dims({x}, {order})"]
        if a.ndim > 1 and a.size:
            forms += [f"{x}.mT", f"xp.unstack({x}, axis={axis})[-1]", f"next(iter({x}))"]
        if 1 in a.shape:
            forms += [f"xp.squeeze({x}, axis={a.shape.index(1)})"]
        return self.rng.choice(forms)

    def fresh(self, x, a):
        forms = ["{}.copy()", "copy.copy({})", "copy.deepcopy({})", "xp.asarray({}, copy=True)"]
        forms += ["+{}", "{0} + xp.ones({0}.shape, dtype={0}.dtype)", "xp.astype({}, xp.int32)"]
        forms += ["xp.ones_like({})", "xp.where({0} > 3, {0}, 0)", "xp.clip({}, 2, 500)"]
        forms += ["xp.reshape({0}, {0}.shape, copy=True)", "xp.asarray(np.array({}.tolist(), int))"]
        forms += ["{}" + f"[{self.advanced_key(x, a.shape)}]"] * 4
        if a.ndim and a.size:
            axis = self.rng.randrange(a.ndim)
            calls = ["sort({}", "cumulative_sum({}", "concat([{0}, {0}]", "roll({}, 1", "diff({}"]
            calls += ["sum({}", "argmax({}", "take({}, xp.asarray([0, 0])", "repeat({}, 2"]
            calls += ["stack([{0}, {0}]"] * (a.ndim < 4)
            forms += [f"xp.{call}, axis={axis})" for call in calls] + ["xp.tile({}, (2,))"]
        if a.ndim > 1:
            forms += ["xp.tril({})", "{0} @ {0}.mT"]
        # NumPy gives a scalar for no axes, and the standard an array.
        return f"xp.asarray({self.rng.choice(forms).format(x)})"

    def write(self, x, a):
        keys = [self.basic_key(a.shape), self.advanced_key(x, a.shape)]
        target = self.rng.choice([x, *(f"{x}[{key}]" for key in keys)])
        updates = ["+=", "-=", "*=", "^="]
        sign = self.rng.choice(updates if target == x else ["="] * 4 + updates)
        source = self.operand(np.shape(eval(target, self.numpy)))
        # What NumPy makes of an overlap in an assignment to an array key is undefined.
        if sign == "=" and target.endswith(f"[{keys[1]}]"):
            return f"{target} = {source}", f"{target} = np.array({source})"
        return (f"{target} {sign} {source}",) * 2

    def step(self):
        kind = self.rng.choice(["view"] * 4 + ["write"] * 4 + ["fresh", "fresh", "drop"])
        name = f"v{self.made}"
        self.made += 1
        if not self.names:
            shape = tuple(self.rng.choice([1, 2, 3, 4, 4]) for _ in range(self.rng.randint(1, 3)))
            order = self.rng.choice("CCF")
            source = f"np.arange({math.prod(shape)}).reshape({shape}, order='{order}')"
            return self.run(f"{name} = xp.asarray({source})")
        x = self.rng.choice(self.names + self.names[-1:] * 2)
        if kind == "drop" or self.numpy[x].size > 300:
            return self.run(f"del {x}")
        if kind == "write":
            return self.run(*self.write(x, self.numpy[x]))
        return self.run(f"{name} = {getattr(self, kind)(x, self.numpy[x])}")

    def run(self, statement, for_numpy=None):
        note(statement)
        try:
            exec(statement, self.opchain)
        except oc.InvalidArgumentError as error:
            if "read-only" in str(error):
                with pytest.raises(ValueError, match="read-only"):
                    exec(statement, self.numpy)
            else:
                assert re.search(REFUSALS, str(error))
        else:
            exec(for_numpy or statement, self.numpy)
        self.names = [name for name in self.numpy if name.startswith("v")]

    def check(self, names):
        for name in names:
            np.testing.assert_array_equal(
                self.opchain[name].numpy(), self.numpy[name], err_msg=name, strict=True
            )


@settings(max_examples=max(300, settings().max_examples))
@given(st.integers(0, 2**32), st.booleans())
def test_a_program_of_views_and_writes_never_silently_differs_from_numpy(seed, read_all):
    model = Model(random.Random(seed))
    for _ in range(20):
        model.step()
        # A read waits, and refreshes a view. Some programs go without.
        model.check(model.names if read_all else [])
    model.check(model.names)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_write_to_a_flattened_copy_of_a_transpose_doesnt_reach_that_copy(duplicate):
    y = duplicate(oc.zeros((2, 3)).T)
    flat = oc.reshape(y, (-1,))
    with pytest.raises(oc.InvalidArgumentError, match=REFUSALS):
        flat[0] = 1
    assert not oc.any(y)


def test_a_refused_write_works_once_the_other_reshape_is_gone():
    y = oc.zeros((2, 3)).T + 1
    flat = oc.reshape(y, (-1,))
    for target in (y, y[0], flat):
        with pytest.raises(oc.InvalidArgumentError, match=REFUSALS):
            target[0] = 5
    del flat, target
    y[0] = 5
    assert y.tolist() == [[5, 5], [1, 1], [1, 1]]


IN_PLACE = "iadd isub imul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift imatmul"
DTYPES = st.sampled_from(["uint8", "int8", "int64", "uint64", "float32", "float64"])


@settings(max_examples=max(100, settings().max_examples))
@given(st.sampled_from(IN_PLACE.split()), DTYPES, DTYPES | st.sampled_from([2, 2.0]), st.booleans())
def test_in_place_operators_keep_the_dtype_or_raise_as_in_numpy(name, dtype, other, through_view):
    outcomes = []
    for xp in (np, oc):
        x = xp.asarray([[4, 8], [2, 1]], dtype=dtype)
        y = xp.asarray([[1, 2], [2, 1]], dtype=other) if isinstance(other, str) else other
        target = x.T if through_view else x
        try:
            outcomes.append(getattr(operator, name)(target, y) is target)
        except (TypeError, ValueError):
            outcomes.append("raised")
        outcomes.append((str(x.dtype), x.tolist()))
    assert outcomes[2:] == outcomes[:2]


def test_an_in_place_operator_cant_grow_its_target():
    x = oc.zeros(3)
    with pytest.raises(ValueError, match="in place"):
        x += oc.ones((2, 3))
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize("size", [4, 2**20])
def test_a_write_changes_nothing_that_was_taken_before_it(cluster, size):
    source = np.ones(size)
    x = oc.asarray(source)
    oc.publish("before", x).result()
    taken = [source, np.asarray(x), x.copy(), +x, oc.astype(x, x.dtype), cluster.lookup("before")]
    pending = x.fetch()
    x += 1
    x[0] = 5
    assert all(np.all(np.asarray(each) == 1) for each in [*taken, pending.result()])
    assert x[:2].tolist() == [5, 2]
    x.device.unpublish("before").result()


@pytest.mark.parametrize(
    "statement",
    [
        "x += y",
        "x *= x",
        "x -= row",
        "x -= x[0]",
        "x[i] = row",
        "x[:, i] = 3",
        "x.T[i] = row",
        "x[i] = x[i + 1]",
        "x[i] += row",
        "x[i] += x[i + 1]",
        "x[i, i] = x[0, 0] + 1",
        "x[[i, 30]] = row",
        "x[[i, 30]] += row",
        "x[[i, 30]] = x[31]",
        "x[:, index] = 3",
        "x[index, index] = i",
        "cube[index, :, index] = i",
        "x[mask] = i",
        "x[i] = row; float(x[i, 0])",
        "x[i] = row; np.asarray(view)",
        "x += y; np.array(x)",
    ],
)
def test_a_write_runs_in_place_every_time(statement):
    def prepare(xp):
        names = {name: xp.ones((512, 512)) for name in "xy"}
        names |= {"np": np, "row": xp.arange(512.0), "index": xp.asarray([3, 1])}
        names |= {"cube": xp.ones((64, 64, 64)), "mask": xp.eye(512, dtype=xp.bool)}
        return names | {"view": names["x"][1:3]}

    with oc.launch(1, threads=2) as cluster:
        ours, theirs = prepare(oc), prepare(np)
        cluster.sync()
        before = worker_status(cluster.devices[0])
        for names in (ours, theirs):
            exec(f"for i in range(20): {statement}", names)
        cluster.sync()
        after = worker_status(cluster.devices[0])
        for name in ("x", "view", "cube"):
            np.testing.assert_array_equal(ours[name].numpy(), theirs[name])
        assert after["peak_bytes"] - before["used_bytes"] < ours["x"].nbytes / 4
        assert after["in_place_ops"] > before["in_place_ops"]


def test_dropping_a_base_and_its_views_frees_their_memory():
    with oc.launch(1, threads=1) as cluster:
        x = oc.ones((512, 512))
        view, row = x[1:].T, x[0].copy()
        view[0] = 2
        del x
        assert view[0, 0].item() == 2
        del view
        cluster.sync()
        assert worker_status(cluster.devices[0])["used_bytes"] == row.nbytes
