"""cond and while_loop do what Python's `if` and `while` do, on the worker, and can be stopped."""

import contextlib
import types

import numpy as np
import pytest
from conftest import worker_status
from fusing import launch, wait_until

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")


def plain_while_loop(condition, body, state):
    while condition(state):
        state = body(state)
    return state


PLAIN = types.SimpleNamespace(
    while_loop=plain_while_loop,
    cond=lambda truth, if_true, if_false, *operands: (if_true if truth else if_false)(*operands),
)


def branches(flow, x, n):
    def inner(x):
        return flow.cond(x[0, 0] > 0, lambda: (x.T, x * n), lambda: (x + 1, x[::-1]))

    return flow.cond(oc.asarray(n) % 2 == 0, inner, lambda x: (x @ x, x), x)


def collatz(flow, x, n):
    def step(state):
        count, value = state
        return count + 1, flow.cond(value % 2 == 0, lambda: value // 2, lambda: 3 * value + 1)

    return flow.while_loop(lambda s: s[1] != 1, step, (0, oc.argmax(x) + n + 1))


def nested_loops(flow, x, n):
    def outer(s):
        def inner(t):
            return t[0] + 1, oc.tanh(t[1] @ x) + s[0]

        return s[0] + 1, flow.while_loop(lambda t: t[0] < s[0], inner, (0, s[1]))[1]

    return flow.while_loop(lambda s: s[0] < n, outer, (0, x))


def shuffled_state(flow, x, n):
    def step(s):
        i, a, b, c, _ = s
        return i + 1, b, a.T, a + c, b

    return flow.while_loop(lambda s: s[0] < n, step, (0, x, x.T, x[::-1], x))


def written_state(flow, x, n):
    def step(s):
        i, rows, total = s
        rows[i % 3] += x[0] * i
        total += rows[:, 1]
        return i + 1, rows, total

    return flow.while_loop(lambda s: s[0] < n, step, (0, x.copy(), oc.zeros(3, x.dtype)))


def loop_in_a_branch(flow, x, n):
    return flow.cond(oc.asarray(n) > 2, lambda: nested_loops(flow, x, n)[1:], lambda: (-x,))


def decaying_number(flow, x, n):
    def step(s):
        return s[0] + 1, s[1] * 0.9, s[2] - s[1] * s[2]

    return flow.while_loop(lambda s: s[0] < n, step, (0, 0.1, x))


PROGRAMS = [branches, collatz, nested_loops, shuffled_state, written_state, loop_in_a_branch]


@pytest.mark.parametrize("fusion", ["off", "hot"])
@pytest.mark.parametrize("program", [*PROGRAMS, decaying_number])
def test_control_flow_gives_pythons_bits_alone_and_in_a_function(program, fusion):
    traced = oc.function(lambda x, n: program(oc, x, n))
    with launch(fusion):
        for n in range(7):
            a = np.random.default_rng(n).standard_normal((3, 3), "float32")
            x = oc.asarray(a)
            expected = program(PLAIN, x, n)
            for results in (program(oc, x, n), traced(x, n)):
                for actual, wanted in zip(results, expected, strict=True):
                    np.testing.assert_array_equal(actual.numpy(), np.asarray(wanted), strict=True)
            np.testing.assert_array_equal(x.numpy(), a)


@pytest.mark.parametrize("shape", [(), (0,), (0, 7), (3, 0)], ids=str)
def test_a_state_can_be_a_dict_of_tensors_without_axes_or_elements(shape):
    def step(s):
        return {"x": oc.cond(s["i"] > 0, lambda: s["x"] * 2, lambda: s["x"]), "i": s["i"] + 1}

    state = oc.while_loop(lambda s: s["i"] < 3, step, {"i": 0, "x": oc.ones(shape)})
    np.testing.assert_array_equal(state["x"].numpy(), np.full(shape, 4.0), strict=True)


def test_a_number_takes_the_dtype_and_shape_of_the_tensor_opposite_it():
    x = oc.ones(2, oc.float16)
    results = [
        oc.cond(oc.asarray(True), lambda: 3, lambda: x),
        oc.cond(oc.asarray(False), lambda: x, lambda: 3.0),
        oc.while_loop(lambda s: oc.all(s < 3), lambda s: s + x, 0),
        oc.while_loop(lambda s: s[0] < 3, lambda s: 3, x),
    ]
    assert [(each.dtype, each.tolist()) for each in results] == [(oc.float16, [3, 3])] * 4
    assert oc.while_loop(lambda s: s < 1, lambda s: s + 0.75, 0).item() == 1.5


def test_a_flag_in_the_state_can_start_as_a_python_bool():
    count, going = oc.while_loop(lambda s: s[1], lambda s: (s[0] + 1, s[0] < 2), (0, True))
    assert (count.item(), going.item()) == (3, False)


def test_a_write_to_a_row_that_the_counter_chooses_is_made_or_refused():
    def step(s):
        s[1][s[0]][0] = 1
        return s[0] + 1, s[1]

    with contextlib.suppress(oc.InvalidArgumentError):
        _, x = oc.while_loop(lambda s: s[0] < 2, step, (0, oc.zeros((2, 2))))
        assert x.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("oc.cond(x > 0, lambda: x, lambda: x)", "one element"),
        ("oc.cond(yes, lambda: x, lambda: x[:1])", r"int64\(1,\), not int64\(2,\)"),
        ("oc.cond(yes, lambda: x, lambda: x / 2)", "float64.*not int64"),
        ("oc.cond(yes, lambda: x, lambda: 0.5)", "float64.*not int64"),
        ("oc.cond(yes, lambda: (x, x), lambda: x)", "structure"),
        ("oc.cond(yes, lambda: x.__iadd__(1), lambda: x)", "can write only"),
        ("oc.while_loop(lambda s: s < 3, lambda s: s + 1, x)", "one element"),
        ("oc.while_loop(lambda s: yes, lambda s: s / 2, x)", "float64.*not int64"),
        ("oc.while_loop(lambda s: yes, lambda s: oc.concat([s, s]), x)", r"\(4,\), not.*\(2,\)"),
        ("oc.while_loop(lambda s: yes, lambda s: {'b': x}, {'a': x})", "structure"),
        ("oc.while_loop(lambda s: yes, lambda s: x.__iadd__(s), x)", "can write only"),
    ],
)
def test_a_wrong_branch_or_body_is_refused_alone_and_in_a_function(expression, reason):
    f, x = eval(f"lambda x, yes: {expression}"), oc.arange(2)
    for call in (f, oc.function(f)):
        with pytest.raises(oc.InvalidArgumentError, match=reason):
            call(x, oc.asarray(False))
    assert x.tolist() == [0, 1]


def assert_divided_by_zero(*tensors):
    for x in tensors:
        with pytest.raises(ZeroDivisionError) as raised:
            x.numpy()
        assert raised.value.op == "floor_divide"


def test_only_what_the_chosen_branch_uses_can_fail_it():
    x = oc.arange(3)
    bad = x // 0
    f = oc.function(lambda truth: oc.cond(truth, lambda: (x, x + 1), lambda: (x // x, bad)))
    assert [each.tolist() for each in f(oc.asarray(True))] == [[0, 1, 2], [1, 2, 3]]
    assert_divided_by_zero(*f(oc.asarray(False)), *f(bad[0] > 0))
    failed, fine = oc.cond(x[1] > 0, lambda: (bad + 1, x * 2), lambda: (x, x))
    assert_divided_by_zero(failed)
    assert fine.tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("condition", "body"),
    [
        (lambda s: s[0] >= 0, lambda s: (s[0] + 1, s[1] // (3 - s[0]))),
        (lambda s: s[1] // (3 - s[0]) >= 0, lambda s: (s[0] + 1, s[1])),
        (lambda s: s[0] >= 0, lambda s: (s[0] + 1, s[1], s[1] // (3 - s[0]))[:2]),
    ],
    ids=["state", "condition", "unused"],
)
def test_a_failure_ends_an_endless_loop_and_fails_its_whole_state_alone(condition, body):
    f = oc.function(lambda x: (oc.while_loop(condition, body, (0, x)), x + 1))
    with oc.Scope(timeout=30):
        for _ in range(2):
            state, beside = f(oc.asarray(100))
            assert_divided_by_zero(*state)
            assert beside == 101


def test_a_loop_survives_failures_that_arent_its_own():
    @oc.function
    def f(x, bad):
        def step(s):
            return oc.cond(s < 100, lambda: s + 1, lambda: s + bad)

        return x // 0, oc.while_loop(lambda s: s < 5, step, x)

    bad = oc.asarray(1) // 0
    failed, count = f(oc.asarray(0), bad)
    assert_divided_by_zero(failed, bad)
    assert count == 5


def test_side_effects_happen_only_in_the_chosen_branch_and_in_each_round(cluster):
    def choose(i):
        oc.publish("chosen", i * 10)

    def step(i):
        oc.publish("round", i)
        oc.cond(i == 2, lambda: choose(i), lambda: None)
        return i + 1

    oc.while_loop(lambda i: i < 5, step, oc.asarray(0))
    cluster.sync()
    assert (cluster.lookup("round"), cluster.lookup("chosen")) == (4, 20)


def count_to(limit, x):
    """Endless for a negative limit."""
    return oc.while_loop(lambda s: s[0] != limit, lambda s: (s[0] + 1, s[1] + 1), (0, x))[1]


@pytest.mark.parametrize("size", [1, 2**19])
@pytest.mark.parametrize("error", [oc.CancelledError, oc.DeadlineExceededError])
def test_a_stopped_loop_returns_its_memory_and_its_function_still_works(size, error):
    with oc.launch(1, threads=2) as cluster:
        (device,) = cluster.devices
        f, x = oc.function(count_to), oc.zeros(size)
        assert oc.all(f(2, x) == 2)
        with oc.Scope(timeout=0.1 if error is oc.DeadlineExceededError else None) as scope:
            never = f(-1, x)
        if error is oc.CancelledError:
            wait_until(lambda: worker_status(device)["queued_ops"] > 0)
            scope.cancel()
        with pytest.raises(error):
            never.fetch().result(30)
        assert oc.all(f(3, x) == 3)
        cluster.sync()
        wait_until(lambda: worker_status(device)["used_bytes"] == x.nbytes)


@pytest.mark.parametrize("body", [lambda s: s, lambda s: s + 1], ids=["empty", "counting"])
def test_other_clients_and_chains_are_served_during_an_endless_loop(cluster, body):
    f = oc.function(lambda go, x: oc.while_loop(lambda _: go, body, x))
    with oc.Scope() as scope:
        never = f(oc.asarray(True), oc.asarray(0)).fetch()
    try:
        assert f(oc.asarray(False), oc.asarray(7)).fetch().result(30) == 7
        with oc.connect([cluster.devices[0].address]):
            sums = [oc.sum(oc.arange(n)).fetch().result(30) for n in range(20)]
        assert sums == [sum(range(n)) for n in range(20)]
        assert not never.done()
    finally:
        scope.cancel()
    with pytest.raises(oc.CancelledError):
        never.result(30)


def resident_bytes(pid):
    with open(f"/proc/{pid}/statm") as figures:
        return int(figures.read().split()[1]) * 4096


def test_memory_stays_flat_over_many_rounds():
    with oc.launch(1, threads=2) as cluster:
        f, x, found = oc.function(count_to), oc.zeros(256), []
        for rounds in (1000, 300_000):
            assert f(rounds, x).tolist() == [rounds] * 256
            status = worker_status(cluster.devices[0])
            found.append((status["peak_bytes"], resident_bytes(status["pid"])))
        assert found[1][0] <= found[0][0] + x.nbytes
        assert found[1][1] < found[0][1] + 2**22


def test_failed_tells_a_failure_from_a_value_and_leaves_it_to_be_reported(cluster):
    good, bad = (oc.arange(3) // oc.asarray(n) for n in (1, 0))
    assert (oc.failed(good).tolist(), oc.failed(bad + 1).tolist()) == (False, True)
    with pytest.raises(oc.DivisionByZeroError):
        cluster.sync()


def test_a_state_outlasts_a_step_that_fails(cluster):
    @oc.function
    def step(state, divisor):
        change = 12 // divisor
        return oc.cond(oc.failed(change), lambda: state, lambda: state + change)

    state = oc.zeros(4, dtype=oc.int64)
    for divisor in (1, 0, 2, 0, 0, 3):
        state = step(state, oc.asarray(divisor))
    assert state.tolist() == [22] * 4
    with contextlib.suppress(oc.DivisionByZeroError):
        cluster.sync()
