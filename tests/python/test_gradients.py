"""The contract of grad, vjp, custom_vjp and stop_gradient. test_gradient_rules.py has the rules."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from conftest import worker_status
from fusing import launch

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

INF = float("inf")


class Layer(NamedTuple):
    weight: oc.Tensor
    bias: oc.Tensor


@dataclasses.dataclass
class Model:
    layers: list
    extras: dict


@pytest.fixture(params=["alone", "in a function"])
def staged(request):
    return oc.function if request.param == "in a function" else lambda f: f


@pytest.fixture
def x():
    return oc.asarray([1.0, 2.0], dtype=oc.float64)


def gradients(f, *arguments):
    """Those of the sum of f's result, in every argument."""
    return oc.grad(lambda given: oc.sum(f(*given)))(arguments)


def lists(tensors):
    return [each.tolist() for each in tensors]


def cubed_by_a_loop(x):
    return oc.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * x), (0, x))[1]


def test_a_gradient_has_the_structure_of_its_argument(staged, x):
    def loss(model):
        (layer,) = model.layers
        return oc.sum(layer.weight**2 + layer.bias * model.extras["z"][0])

    found = staged(oc.grad(loss))(Model([Layer(x, x + 2)], {"z": (x * 3,), "unused": x[0]}))
    assert (type(found), type(found.layers), type(found.layers[0])) == (Model, list, Layer)
    assert lists(found.layers[0]) == [[2, 4], [3, 6]]
    assert list(found.extras) == ["z", "unused"] and type(found.extras["z"]) is tuple
    assert (found.extras["z"][0].tolist(), found.extras["unused"].tolist()) == ([3, 4], 0)


def test_argnums_chooses_the_arguments_and_their_order(staged, x):
    def f(a, b, c, *, scale):
        return oc.sum(a + 2 * b + 3 * c) * scale

    assert staged(oc.grad(f, -2))(x, x, x, scale=2).tolist() == [4, 4]
    assert lists(staged(oc.grad(f, (2, 0)))(x, x, x, scale=1)) == [[3, 3], [1, 1]]
    assert lists(staged(oc.grad(f, [1]))(x, x, x, scale=1)) == [[2, 2]]


def test_an_auxiliary_result_is_passed_on_and_not_differentiated(staged, x):
    def f(x):
        return oc.sum(x * x), {"triple": x * 3, "best": oc.argmax(x), "name": "f"}

    (value, aux), gradient = staged(oc.value_and_grad(f, has_aux=True))(x)
    assert lists([value, gradient, aux["triple"], aux["best"]]) == [5, [2, 4], [3, 6], 1]
    gradient, aux = staged(oc.grad(f, has_aux=True))(x)
    assert (gradient.tolist(), aux["name"]) == ([2, 4], "f")


def test_gradients_nest_without_confusing_their_variables(staged, x):
    assert staged(oc.grad(oc.grad(oc.grad(lambda x: x**4))))(x[1]).item() == 48
    assert staged(oc.grad(lambda a: a * oc.grad(lambda b: a + b)(a)))(x[1]).item() == 1


def test_a_captured_tensor_is_a_constant_whose_writes_are_seen(staged, x):
    gradient = staged(oc.grad(lambda y: oc.sum(x * y)))
    assert gradient(x).tolist() == [1, 2]
    x[0] = 7
    assert gradient(x).tolist() == [7, 2]


def test_gradients_that_are_equal_can_be_written_apart(staged, x):
    a, b = staged(lambda x: gradients(oc.add, x, x))(x)
    a[0] = 5
    assert lists([a, b]) == [[5, 1], [1, 1]]


def test_a_pullback_can_be_called_twice(staged, x):
    def twice(a, b):
        result, pullback = oc.vjp(lambda a, b: {"p": a * b, "q": a * a}, a, b)
        return result["p"], *pullback({"p": a, "q": a * 0}), *pullback({"p": a * 0, "q": b})

    assert lists(staged(twice)(x, x + 2)) == [[3, 8], [3, 8], [1, 4], [6, 16], [0, 0]]


def test_a_pullback_outlives_writes_and_can_be_traced_and_differentiated(staged, x):
    result, pullback = oc.vjp(lambda x: 1 / x, x)
    x[...] = result[...] = 9
    assert lists(staged(pullback)(oc.ones_like(x))) == [[-1, -0.25]]
    assert lists(gradients(lambda g: pullback(g)[0], x)) == [[-1, -0.25]]


def test_a_custom_rule_gets_the_arguments_the_result_and_the_cotangent(staged, x):
    f = oc.custom_vjp(oc.multiply, lambda given, y, g: (given[1] * 100 + y * 10 + g, None))
    assert f(x, x).tolist() == [1, 4]
    found = staged(lambda a, b: gradients(lambda a, b: f(a, b) * 5, a, b))(x, x + 2)
    assert lists(found) == [[335, 485], [0, 0]]


def test_a_custom_rule_gets_zeros_for_an_unused_result(x):
    f = oc.custom_vjp(lambda x: (x + 1, x + 2), lambda given, y, g: (g[0] * 3 + g[1] * 5,))
    assert lists(gradients(lambda x: f(x)[1], x)) == [[5, 5]]


def test_a_custom_rule_that_calls_its_own_function_holds_at_every_order(staged, x):
    f = oc.custom_vjp(lambda x: x + 1, lambda given, y, g: (g * 2 * f(*given),))
    for order in range(1, 4):
        derivative = f
        for _ in range(order):
            derivative = oc.grad(derivative)
        assert staged(derivative)(x[1]).item() == 3 * 2**order


def test_a_custom_rule_gives_a_loop_gradients_of_two_orders(staged, x):
    cube = oc.custom_vjp(cubed_by_a_loop, lambda given, y, g: (g * 3 * y / given[0],))
    assert lists(staged(oc.value_and_grad(cube))(x[1])) == [8, 12]
    assert staged(oc.grad(oc.grad(cube)))(x[1]).item() == 12


def test_stop_gradient_keeps_the_value_and_drops_the_slope(staged, x):
    f = staged(oc.value_and_grad(lambda x: oc.sum(x * cubed_by_a_loop(oc.stop_gradient(x)))))
    assert lists([oc.stop_gradient(x), *f(x)]) == [[1, 2], 17, [1, 8]]


@pytest.mark.parametrize(("at", "expected"), [(4.0, [0.25, -1 / 32]), (0.0, [3, 2])])
def test_only_the_chosen_branch_of_a_cond_has_a_gradient(staged, at, expected):
    def f(x):
        return oc.cond(x > 0, oc.sqrt, lambda y: y * (x + 3), x)

    found = [staged(each)(oc.asarray(at)) for each in (oc.grad(f), oc.grad(oc.grad(f)))]
    assert lists(found) == expected


def test_gradients_pass_through_functions_that_have_been_traced(staged, x):
    inner = oc.function(lambda x, rate: x * x * rate)
    outer = oc.function(lambda x: oc.sum(inner(x, 3) + inner(x, 0.5)))
    assert lists([outer(x), staged(oc.grad(outer))(x)]) == [17.5, [7, 14]]


@pytest.mark.parametrize("other", [oc.float16, oc.float32, oc.float64, oc.int32], ids=str)
@pytest.mark.parametrize("dtype", [oc.float16, oc.bfloat16, oc.float32], ids=str)
def test_a_gradient_has_the_dtype_of_its_argument(x, dtype, other):
    y = x.astype(other)
    found = oc.grad(lambda x: oc.mean(x * y) + oc.max(x) + x @ y)(x.astype(dtype))
    assert (found.dtype, found.tolist()) == (dtype, [1.5, 4])


@pytest.mark.parametrize(
    ("f", "arguments", "expected"),
    [
        (oc.maximum, [1, 1], [0.5, 0.5]),
        (oc.minimum, [1, 1], [0.5, 0.5]),
        (oc.max, [[3, 1, 3]], [[0.5, 0, 0.5]]),
        (oc.min, [[1, 1, 1, 1]], [[0.25] * 4]),
        *((f, [0], [0]) for f in (oc.abs, oc.relu, oc.sign)),
        *((f, [0, 0], [0, 0]) for f in (oc.hypot, oc.atan2, oc.pow)),
        *((oc.clip, [at, 1, 2], [1, 0, 0]) for at in (1, 2)),
        *((f, [[1, 1.5]], [[0, 0]]) for f in (oc.round, oc.floor, oc.ceil, oc.trunc)),
        (lambda x: (x >= 1).astype(x.dtype) + x.astype(oc.int32), [1], [0]),
        (lambda x: x**0, [[0, 2, INF]], [[0, 0, 0]]),
        *((lambda y: 0**y, [at], [0]) for at in (-1, 0, 0.5)),
        (lambda x, v: oc.scatter(x, oc.asarray([1, 1]), v), [[1, 2], [3, 4]], [[1, 0], [0, 1]]),
        (lambda x: oc.where(x > 0, oc.sqrt(x), 0), [[0, 4]], [[np.nan, 0.25]]),
    ],
)
def test_points_without_a_derivative_have_the_documented_gradient(f, arguments, expected):
    found = gradients(f, *(oc.asarray(each, dtype=oc.float64) for each in arguments))
    np.testing.assert_array_equal(lists(found), expected)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: oc.grad(oc.exp)(x), "must give one float"),
        (lambda x: oc.grad(oc.argmax)(x), "must give one float"),
        (lambda x: oc.grad(lambda x: 1.0)(x), "must give a tensor, not a float"),
        (lambda x: oc.grad(lambda x: (oc.sum(x), x))(x), "has_aux=True"),
        (lambda x: oc.grad(oc.sum, has_aux=True)(x), "must give a pair"),
        (lambda x: oc.grad(oc.sum)(x.astype(oc.int32)), "only floats"),
        (lambda x: oc.grad(oc.sum, 1)(x), "argnums=1"),
        (lambda x: oc.grad(oc.vecdot, (0, -2))(x, x), "distinct"),
        (lambda x: gradients(cubed_by_a_loop, x), "while_loop has no gradient.*custom_vjp"),
        (lambda x: gradients(lambda y: y.__iadd__(1), x), "writ"),
        (lambda x: gradients(lambda y: x.__iadd__(y), x), "writ"),
        (lambda x: oc.vjp(oc.exp, x)[1](x[:1]), "can't be the cotangent"),
        (lambda x: oc.vjp(oc.exp, x)[1]((x, x)), "vjp: .*structure"),
        (lambda x: gradients(oc.custom_vjp(oc.exp, lambda a, y, g: (g[0],)), x), "be the cotang"),
        (lambda x: gradients(oc.custom_vjp(oc.exp, lambda a, y, g: (g, g)), x), "custom_vjp: "),
        (lambda x: gradients(lambda y: oc.custom_vjp(y.__mul__, tuple)(x), x), "isn't among"),
    ],
)
def test_misuse_raises_an_error_that_says_why_and_leaves_tracing_usable(x, misuse, message):
    with pytest.raises(oc.InvalidArgumentError, match=message):
        misuse(x)
    assert lists(gradients(oc.square, x)) == [[2, 4]]


# Outside a function each call is traced anew, so another op first defines its graph.
@pytest.mark.parametrize(("staged", "defines"), [(oc.function, 0), (lambda f: f, 1)])
def test_a_gradient_is_one_op_on_the_worker(staged, defines, x):
    gradient = staged(oc.grad(lambda x: oc.sum(oc.softmax(oc.tanh(x) * x)[1:])))

    def ops_after(calls):
        for _ in range(calls):
            result = gradient(x)
        result.numpy()
        return worker_status(x.device)["ended_ops"]

    # Each round has the same fetch, so they differ by their calls alone.
    start, few, many = ops_after(1), ops_after(1), ops_after(11)
    assert (many - few) - (few - start) == 10 * (1 + defines)


@pytest.mark.parametrize("shape", [(), (0,), (0, 7), (3, 0)], ids=str)
def test_k5_empty_and_zero_dimensional_gradients_have_numpys_shapes_and_values(staged, shape):
    a, scale = np.full(shape, 1.5, "float32"), np.float32(2)
    for axis in [None, *range(a.ndim)]:

        def f(x, scale, axis=axis):
            return oc.sum(oc.sum(x * x * scale, axis=axis) + oc.prod(x, axis=axis))

        value, found = staged(oc.value_and_grad(f, (0, 1)))(oc.asarray(a), oc.asarray(scale))
        total = np.sum(np.sum(a * a * scale, axis=axis) + np.prod(a, axis=axis))
        for tensor, array in zip([value, *found], [total, a * 4 + 1, np.sum(a * a)], strict=True):
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(0, 7, 2), (3, 0, 2), (3, 2, 0)])
def test_k5_an_empty_matrix_product_has_gradients_of_zero(rows, inner, columns):
    a, b = np.ones((rows, inner)), np.ones((inner, columns))
    for tensor, array in zip(gradients(oc.matmul, *map(oc.asarray, (a, b))), (a, b), strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array * 0, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_k7_ties_kinks_and_broadcasts_have_finite_gradients_with_the_same_bits_unfused(
    cluster, dtype
):
    a, b = np.array([[0, -0.0, 0.1, -0.7] * 17, [0, 0, 0.1, 0.3] * 17], dtype)
    column, row = np.array([[0.5], [-1], [3]], dtype), np.array([[1, 0.25, -2, 4]], dtype)
    cases = [
        (oc.maximum, (a, b), [(a == b) / 2, (a == b) / 2 + (b > a)]),
        (oc.abs, (a,), [np.sign(a)]),
        (lambda x: x * x, (a,), [a * 2]),
        (oc.multiply, (column, row), [np.full((3, 1), 3.25), np.full((1, 4), 2.5)]),
    ]

    def on(device, f, arrays):
        tensors = [oc.asarray(array, device=device) for array in arrays]
        return [each.numpy() for each in gradients(lambda *xs: f(*xs) * 0.5, *tensors)]

    with launch("off") as unfused:
        for f, arrays, expected in cases:
            found = [on(each.devices[0], f, arrays) for each in (cluster, unfused)]
            for default, plain, array in zip(*found, expected, strict=True):
                np.testing.assert_array_equal(default, (array / 2).astype(dtype), strict=True)
                assert (default.shape, default.tobytes()) == (plain.shape, plain.tobytes())
        assert worker_status(unfused.devices[0])["fused_ops"] == 0
    assert worker_status(cluster.devices[0])["fused_ops"] > 0
