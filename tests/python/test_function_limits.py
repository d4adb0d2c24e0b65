"""Composite ops at their limits, and the rows that traced numbers choose."""

import numpy as np
import pytest

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")


def joined(x):
    """Of size 65,000 or so, for next to no work."""
    return oc.sum(oc.concat([x] * 65_000))


def test_a_graph_too_long_for_the_wire_is_refused_and_the_session_goes_on():
    x = oc.ones(1)
    with pytest.raises(oc.Error, match="bytes"):
        oc.function(lambda x: [oc.publish("a" * 1000, x) and None for _ in range(17_500)])(x)
    assert (x + 1).item() == 2


def test_a_function_that_met_the_sessions_limit_works_once_there_is_room():
    x = oc.ones(1)
    others = [oc.function(joined) for _ in range(16)]
    assert all(each(x).item() == 65_000 for each in others)
    last = oc.function(joined)
    with pytest.raises(oc.Error, match="graphs have at most"):
        last(x).item()
    others.clear()
    assert last(x).item() == 65_000


def test_one_function_can_meet_any_number_of_shapes():
    f = oc.function(joined)
    assert [f(oc.ones(n)).item() for n in range(1, 21)] == [65_000 * n for n in range(1, 21)]


def test_calls_under_way_count_against_the_limit():
    @oc.function
    def endless(x):
        return oc.while_loop(lambda v: v > 0, lambda v: v + 0, joined(x))

    x, scopes, results = oc.ones(1), [oc.Scope() for _ in range(17)], []
    for scope in scopes:
        with scope:
            results.append(endless(x))
    with pytest.raises(oc.Error, match="at the same time"):
        results[-1].item()
    for scope in scopes:
        scope.cancel()
    oc.default_cluster().sync()
    assert endless(-x).item() == -65_000


def test_an_element_that_an_ellipsis_makes_a_view_follows_its_base():
    def f(x, n):
        view, scalar = x[n, ...], x[n]
        x[n] = 7
        view += 1
        return view + 0, scalar + 0

    x = oc.zeros(3)
    assert [each.item() for each in oc.function(f)(x, 1)] == [8, 0]
    assert np.asarray(x).tolist() == [0, 8, 0]


def test_a_row_that_outlives_a_failed_trace_doesnt_hinder_writes():
    x, rows = oc.zeros((2, 2)), []
    with pytest.raises(ZeroDivisionError):
        oc.while_loop(lambda n: n < 1, lambda n: rows.append(x[n]) or 1 / 0, 0)
    x[0] = 1
    assert oc.sum(x).item() == 2


def test_rows_are_read_again_only_when_they_are_used():
    @oc.function
    def f(x, n):
        for row in [x[n + k] for k in range(50)]:
            row += 1

    x = oc.zeros((50, 2))
    f(x, 0)
    assert oc.all(x == 1)
    assert len(f.graph(x, 0).splitlines()) < 50 * 6
