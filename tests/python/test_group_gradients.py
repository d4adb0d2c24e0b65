"""Gradients through collectives, against finite differences of the sum of all ranks' losses."""

import numpy as np
import pytest

import opchain as oc

OPS = ["sum", "mean", "prod", "min", "max"]
COUNTS = [1, 0, 2]
TABLE = [[1, 0, 2], [0, 3, 0], [1, 1, 1]]
REDUCTIONS = {
    "all_reduce": lambda rank, x, op: rank.all_reduce(x, op),
    "reduce": lambda rank, x, op: rank.reduce(x, 1, op),
    "reduce_scatter": lambda rank, x, op: rank.reduce_scatter(x, op),
    "uneven reduce_scatter": lambda rank, x, op: rank.reduce_scatter(x.T, op, 1, COUNTS),
    "tree": lambda rank, x, op: oc.multiply(*rank.all_reduce([x, rank.index + 1, x[0]], op)[::2]),
}
MOVEMENTS = {
    "broadcast": lambda rank, x: rank.broadcast(x, 2),
    "all_gather": lambda rank, x: rank.all_gather(x, 1),
    "all_gather of numbers": lambda rank, x: rank.all_gather(x[0, 0]),
    "uneven all_gather": lambda rank, x: rank.all_gather(x[: COUNTS[rank.index]], 0, COUNTS),
    "gather": lambda rank, x: rank.gather(x, 1, -1),
    "gather of numbers": lambda rank, x: rank.gather(x[0, 0], 2),
    "uneven gather": lambda rank, x: rank.gather(x[: COUNTS[rank.index]], 1, 0, COUNTS),
    "scatter": lambda rank, x: rank.scatter(x, 1),
    "uneven scatter": lambda rank, x: rank.scatter(x.T, 0, 1, COUNTS),
    "all_to_all": lambda rank, x: rank.all_to_all(x),
    "uneven all_to_all": lambda rank, x: rank.all_to_all(x, TABLE),
    "several": lambda rank, x: rank.all_to_all(x * rank.all_reduce(oc.tanh(x))) * rank.broadcast(x),
    "one that only rank 0 uses": lambda rank, x: [rank.all_reduce(x), x, x][rank.index],
    "one that only rank 0 feeds": lambda rank, x: rank.all_reduce(
        oc.ones_like(x) if rank.index else x
    ),
    "one for each rank to feed": lambda rank, x: oc.stack(
        [rank.all_reduce(x if rank.index == n else oc.ones_like(x)) for n in range(3)]
    ),
}


def loss_of(collective):
    """It differs between ranks and between elements, so that no mix-up can cancel out."""

    def loss(rank, x):
        y = collective(rank, x)
        own = oc.sum(x * x) / 10
        if y is None:
            return own
        weights = oc.reshape(oc.arange(y.size, dtype=x.dtype), y.shape) + rank.index + 1
        return own + oc.sum(oc.sin(y) * weights)

    return loss


def gradients(group, loss, x):
    f = group.function(lambda rank, x: oc.grad(lambda v: loss(rank, v))(x))
    return np.array([each.numpy() for each in f(list(x))])


def check(group, collective, x, step=1e-6):
    loss = loss_of(collective)
    forward = group.function(loss)
    steps = np.eye(x.size).reshape(x.size, *x.shape) * step
    losses = [[forward(list(x + sign * each)) for sign in (1, -1)] for each in steps]
    slopes = [(sum(map(float, up)) - sum(map(float, down))) / (2 * step) for up, down in losses]
    np.testing.assert_allclose(gradients(group, loss, x), np.reshape(slopes, x.shape), atol=1e-6)


def values(shape=(3, 2)):
    return np.random.default_rng(0).normal(size=(3, *shape))


@pytest.mark.parametrize("name", MOVEMENTS)
def test_the_gradient_of_a_movement_agrees(group, name):
    check(group, MOVEMENTS[name], values())


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_the_gradient_of_a_reduction_agrees(group, name, op):
    check(group, lambda rank, x: REDUCTIONS[name](rank, x, op), values())


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_product_with_zeros_on_one_two_or_all_ranks_has_its_gradient(group, name):
    x = values()
    x[1, 0, 0] = x[:2, 1, 1] = x[:, 2, 0] = 0
    check(group, lambda rank, x: REDUCTIONS[name](rank, x, "prod"), x)


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("name", ["all_reduce", "reduce", "reduce_scatter"])
def test_equal_extremes_share_the_gradient_alike(group, name, op):
    def collective(rank, x):
        return REDUCTIONS[name](rank, x, op)

    # A central difference gives each of two equals a half, but not each of three a third.
    x = values()
    x[1:, 0, 0] = x[:2, 2, 1] = 5 if op == "max" else -5
    check(group, collective, x, step=1e-7)
    equal = np.repeat(x[:1], 3, 0)
    mean = loss_of(lambda rank, x: REDUCTIONS[name](rank, x, "mean"))
    np.testing.assert_allclose(
        gradients(group, loss_of(collective), equal), gradients(group, mean, equal)
    )


@pytest.mark.parametrize("shape", [(), (0,), (0, 7), (3, 0)], ids=str)
@pytest.mark.parametrize("op", OPS)
def test_k5_a_gradient_has_its_arguments_shape(group, shape, op):
    check(group, lambda rank, x: rank.all_gather(rank.all_reduce(x, op)), values(shape))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("op", OPS)
def test_a_gradient_has_its_arguments_dtype(group, dtype, op):
    x = values().astype(dtype)
    for name in ["all_reduce", "reduce", "reduce_scatter"]:
        loss = loss_of(lambda rank, x, name=name: REDUCTIONS[name](rank, x, op))
        narrow, wide = gradients(group, loss, x), gradients(group, loss, x.astype("float64"))
        assert narrow.dtype == dtype
        np.testing.assert_allclose(narrow, wide, atol=100 * np.finfo(dtype).eps)


def test_grad_needs_no_group_function(group):
    loss, x = loss_of(MOVEMENTS["several"]), values()
    each = [oc.grad(loss, 1)(rank, oc.asarray(x[rank.index], device=rank.device)) for rank in group]
    np.testing.assert_array_equal(each, gradients(group, loss, x))


def test_a_second_derivative_goes_through_collectives(group):
    inner = loss_of(MOVEMENTS["several"])
    check(group, lambda rank, x: oc.grad(inner, 1)(rank, x) / 100, values())


def test_a_send_has_no_gradient(group):
    def shift(rank, x):
        rank.send(x, (rank.index + 1) % 3)
        return rank.recv((rank.index - 1) % 3, shape=x.shape, dtype=x.dtype)

    with pytest.raises(ValueError, match="send has no gradient"):
        gradients(group, loss_of(shift), values())
    stopped = loss_of(lambda rank, x: shift(rank, oc.stop_gradient(x)))
    np.testing.assert_allclose(gradients(group, stopped, values()), values() / 5)


def test_a_branch_with_a_collective_has_no_gradient(group):
    loss = loss_of(lambda rank, x: oc.cond(x[0, 0] > 0, lambda: rank.all_reduce(x), lambda: x))
    with pytest.raises(ValueError, match="collectives has no gradient"):
        gradients(group, loss, values())
