"""Every differentiable function against central differences, to the first and the second order."""

import re

import numpy as np
import pytest

import opchain as oc

pytestmark = pytest.mark.usefixtures("cluster")

# A case is Python text. Each of these names in it is a float64 tensor that is differentiated.
SHAPES = {
    **{"s": (), "u": (2,), "v": (3,), "c": (2, 1), "x": (2, 3), "y": (2, 3), "m": (3, 2)},
    **{"t": (2, 2, 3), "b": (2, 1, 3, 2), "line": (9,)},
}
INDICES = {"i": [2, 0, 2, -1], "j": [1, 0, 1], "rows": [[2, 2, 0], [1, -1, 1]], "one": 1}
STEP = 1e-6

UNARY = [
    *("abs", "acos", "asin", "asinh", "atan", "atanh", "ceil", "conj", "cos", "cosh", "erf", "exp"),
    *("expm1", "floor", "gelu", "gelu_tanh", "imag", "log1p", "negative", "positive", "real"),
    *("reciprocal", "relu", "round", "sigmoid", "sign", "silu", "sin", "sinh", "square", "tan"),
    *("tanh", "trunc"),
]
BINARY = [
    *("add", "atan2", "copysign", "divide", "floor_divide", "hypot", "logaddexp", "maximum"),
    *("minimum", "multiply", "nextafter", "remainder", "subtract"),
]
PAIRS = [("x", "y"), ("c", "v"), ("x", "0.45"), ("0.45", "x")]
POINTWISE = [
    *(f"{name}(x)" for name in UNARY),
    *(f"{name}(x + 2)" for name in ("acosh", "log", "log10", "log2", "rsqrt", "sqrt")),
    *(f"{name}({left}, {right})" for name in BINARY for left, right in PAIRS),
    *(f"pow({left} + 1, {right})" for left, right in PAIRS),
    *(f"where(x > 0, {left}, {right})" for left, right in PAIRS),
    *("x ** 2", "x ** 3", "x ** -1", "x ** j", "x * x", "x / i[0]", "where(True, x, y)"),
    *("clip(x, y - 0.5, y + 0.5)", "clip(x, c, v)", "clip(x, -0.45, 0.45)", "clip(0.1, x, y)"),
    *("clip(x, min=s)", "clip(x, max=s)", "astype(x, float64)", "asarray(x, copy=True)"),
]
VIEWS = [
    *("reshape(x, (3, 2))", "reshape(x.T, (-1,))", "expand_dims(x, -2)", "squeeze(c, 1)"),
    *("permute_dims(t, (2, 0, -2))", "moveaxis(t, 0, -1)", "matrix_transpose(t)", "flip(x)"),
    *("flip(t, -1)", "broadcast_to(c, (2, 2, 3))", "broadcast_arrays(c, v)", "unstack(x, axis=1)"),
    *("meshgrid(u, v)", "meshgrid(u, v, indexing='ij')", "x.T[::-1][1:]", "x[0], x, x[:, 1:]"),
    *("broadcast_to(v, (2, 3))[:, 1:].T", "flip(t.mT)[1].reshape((6,))[::2]"),
]
READS = [
    *("x[1]", "x[-1, 2]", "x[:, ::-2]", "t[..., None, 1:]", "x[:0], x", "x[:, i]", "x[j, j]"),
    *("t[j, :, j]", "t[:, j[:, None], i]", "x[one]", "x.T[i, ::-1]", "x[:, i], x[j], x[0]"),
    *("take(v, i)", "take(x, i, axis=1)", "take(v, rows, axis=0)", "take_along_axis(x, rows)"),
    *("take_along_axis(m, rows.T, axis=0)", "take_along_axis(v[None], rows)"),
    *("dynamic_slice(x, one, 2, axis=1)", "dynamic_slice(m, 1, 2)"),
]
WRITES = [
    *("z[0] = v", "z[:, ::-2] = c", "z[1, 1] = s", "z[0] = 2", "z[...] = y", "z[0] = v[None]"),
    *("z[:, 1:] = z[:, :-1]", "z[0] *= z[1]", "z *= y", "z += v", "z /= z[::-1]", "z.T[1] = u"),
    *("z[j] = v", "z[j, j] = v", "z[:, j] = y", "z[:, j] += y", "z[j] = 2", "z[one] = v"),
    *("z[::-1, 1:][:, j] = y", "z.T[j] = m", "z[z > 0] = 0", "z[y > 0] = s"),
    *("z.reshape((6,))[1::2] = v", "w = z[0]; z *= y; z[1] = w * v", "w = z * z; z[0] = v; z += w"),
]
SCATTERS = [
    *(f"{name}(x, j, y, axis=1)" for name in ("scatter", "scatter_add")),
    *(f"{name}(x, j, v)" for name in ("scatter", "scatter_add")),
    *(f"{name}(v, i, s)" for name in ("scatter", "scatter_add")),
    *(f"{name}(v, j, 2.0)" for name in ("scatter", "scatter_add")),
    *(f"scatter_along_axis(x, rows, y, add={add})" for add in (False, True)),
    *("scatter_along_axis(m, rows.T, u, axis=0)", "dynamic_update_slice(x, c, one, axis=1)"),
]
JOINS = [
    *("concat([x, y, x])", "concat([c, x[:, :0], x], axis=-1)", "concat([x, v], axis=None)"),
    *("concat([ones(2, float64), v])", "stack([x, y], axis=1)", "roll(x, 2)", "tile(x, (2, 1, 2))"),
    *("roll(x, (1, -1), axis=(0, 1))", "repeat(x, 2)", "repeat(x, 2, axis=0)"),
    *("tril(x)", "triu(t, k=1)", "diff(x)", "diff(x, n=2, prepend=c, append=y)", "diff(m, axis=0)"),
    *(f"pad(x, ((1, 0), (2, 4)), '{mode}')" for mode in ("edge", "reflect", "symmetric", "wrap")),
    "pad(x, 1, constant_values=3)",
]
FOLDS = [
    *(
        f"{name}({arguments})"
        for name in ("sum", "mean", "prod", "max", "min", "var", "std", "logsumexp")
        for arguments in ("x", "x, axis=-1", "t, axis=(2, 0), keepdims=True")
    ),
    *("sum(s)", "prod(s)", "sum(x, axis=())", "prod(x, axis=())", "prod(t, axis=1)"),
    *("var(x, axis=0, correction=1)", "std(x, correction=1)"),
    *(
        f"{name}({arguments})"
        for name in ("cumulative_sum", "cumulative_prod")
        for arguments in ("line", "x, axis=0", "x, axis=-1, include_initial=True")
    ),
    *("sort(x)", "sort(t, axis=0)", "sort(m, axis=0, descending=True)", "top_k(x, 2).values"),
    "top_k(m, 2, axis=0, largest=False).values",
]
PRODUCTS = [
    *("matmul(x, m)", "v @ v", "x @ v", "v @ m", "t @ m", "m @ t", "t @ v", "u @ t", "t @ t.mT"),
    *("t @ b", "c @ v[None]", "tensordot(x, y)", "tensordot(u, v, axes=0)"),
    *("tensordot(t, m, axes=([2, 0], [0, 1]))", "vecdot(x, v)", "vecdot(x, y, axis=-2)"),
]
NEURAL = [
    *("softmax(x)", "softmax(x, axis=0)", "log_softmax(x)", "log_softmax(x, axis=0)"),
    *("layer_norm(x)", "layer_norm(x, v, y[0])", "rms_norm(x, v)", "rms_norm(x, axis=0)"),
    *("attention(x, y, c)", "attention(t, x, y, causal=True, scale=0.5)"),
    *("attention(x, m.T, y, mask=rows[:, 1:] > 0)", "attention(x, y, x, mask=t[..., 0])"),
]
EXPRESSIONS = [*POINTWISE, *VIEWS, *READS, *SCATTERS, *JOINS, *FOLDS, *PRODUCTS, *NEURAL]

WITHOUT_A_CASE = {
    # They give no floats.
    *("all", "any", "argmax", "argmin", "argsort", "count_nonzero", "nonzero", "searchsorted"),
    *("bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift"),
    *("bitwise_xor", "logical_and", "logical_not", "logical_or", "logical_xor", "signbit"),
    *("equal", "greater", "greater_equal", "less", "less_equal", "not_equal"),
    *("failed", "isfinite", "isinf", "isnan"),
    # They read no tensor's elements.
    *("arange", "empty", "empty_like", "eye", "full", "full_like", "linspace", "ones_like"),
    *("zeros", "zeros_like", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    # Their shapes depend on the data, so they can't be traced.
    *("unique_all", "unique_counts", "unique_inverse", "unique_values"),
    # They are no functions of numbers.
    *("connect", "launch", "default_cluster", "default_device", "from_dlpack", "publish"),
    *("load", "load_header", "save", "save_async", "custom_op", "function", "cond", "while_loop"),
    *("grad", "value_and_grad", "vjp", "custom_vjp", "stop_gradient"),
}


def words(text):
    return set(re.findall(r"\w+", text))


def generic_point(text):
    """Values of both signs within (-1, 1), with no two magnitudes close, and none near a kink."""
    rng = np.random.default_rng(0)
    names = sorted(words(text) & set(SHAPES))
    point = {}
    for name in names:
        size = int(np.prod(SHAPES[name]))
        magnitudes = 0.2 + 0.7 * (np.arange(size) + rng.uniform(0.1, 0.9, size)) / size
        point[name] = rng.permutation(magnitudes * (-1) ** np.arange(size)).reshape(SHAPES[name])
    return point


def function_of(text):
    """Statements that leave a tensor, or several, in `z`, as a function of named tensors."""
    indices = {name: oc.asarray(INDICES[name]) for name in words(text) & set(INDICES)}

    def f(tensors):
        scope = vars(oc) | indices | tensors
        exec(text, scope)
        return list(scope["z"]) if isinstance(scope["z"], tuple | list) else [scope["z"]]

    return f


def projected(tensors, weights):
    return sum(oc.sum(each * weight) for each, weight in zip(tensors, weights, strict=True))


def assert_matches_differences(text, point):
    rng = np.random.default_rng(1)
    f = function_of(text)
    tensors = {name: oc.asarray(array) for name, array in point.items()}
    weights = [rng.standard_normal(each.shape) for each in f(tensors)]
    arrays = [*point.values(), *weights]
    directions = [oc.asarray(rng.standard_normal(array.shape)) for array in point.values()]

    # The weights are differentiated too, or a linear op's rule would have no second order to check.
    def value(given):
        return projected(f(dict(zip(point, given, strict=False))), given[len(point) :])

    def slope(given):
        total, first = oc.value_and_grad(value)(given)
        return projected(first[: len(point)], directions), (total, first)

    @oc.function
    def evaluate(given):
        (along, (total, first)), second = oc.value_and_grad(slope, has_aux=True)(given)
        return oc.stack([total, along]), first, second

    given = [oc.asarray(array) for array in arrays]
    _, first, second = evaluate(given)
    for n, array in enumerate(arrays):
        steps = STEP * np.eye(array.size).reshape(array.size, *array.shape)
        above, below = (
            [evaluate([*given[:n], oc.asarray(each), *given[n + 1 :]])[0] for each in moved]
            for moved in (array + steps, array - steps)
        )
        slopes = (np.array(above) - np.array(below)).reshape(*array.shape, 2) / (2 * STEP)
        for order, found in enumerate([first[n], second[n]]):
            np.testing.assert_allclose(
                found.numpy(),
                slopes[..., order],
                rtol=1e-6,
                atol=1e-7,
                equal_nan=False,
                strict=True,
                err_msg=f"order {order + 1} in {[*point, *['a weight'] * len(weights)][n]}",
            )


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_gradients_match_differences(expression):
    assert_matches_differences(f"z = {expression}", generic_point(expression))


@pytest.mark.parametrize("statements", WRITES)
def test_gradients_through_writes_to_a_copy_match_differences(statements):
    text = f"z = x.copy(); {statements}"
    assert_matches_differences(text, generic_point(text))


@pytest.mark.parametrize(
    "expression",
    ["prod(x)", "prod(x, axis=1)", "cumulative_prod(x, axis=1)", "cumulative_prod(x, axis=0)"],
)
@pytest.mark.parametrize("zeros", [[0], [4], [0, 2], [1, 3, 4], range(6)], ids=str)
def test_gradients_of_products_with_zeros_match_differences(expression, zeros):
    point = generic_point(expression)
    point["x"].flat[list(zeros)] = 0
    assert_matches_differences(f"z = {expression}", point)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        *((f"x ** {exponent}", 0) for exponent in range(4)),
        *((f"{name}(x)", 0) for name in ("asinh", "gelu", "gelu_tanh", "silu", "square")),
        *(("(y + 1) ** x", 0), ("(y + 1) ** x", 1), ("x ** y", 1), ("logaddexp(x, x[::-1])", 0.5)),
        *(("hypot(x, y)", 0), ("atan2(y, x)", 0), ("x / y", 0), ("var(x)", 0.5)),
        *((f"{name}(x)", 0.5) for name in ("softmax", "log_softmax", "logsumexp")),
        ("layer_norm(x, eps=0.1)", 0.5),
    ],
)
def test_gradients_match_differences_at_smooth_points_that_a_rule_may_single_out(expression, value):
    point = generic_point(expression)
    point["x"][...] = value
    assert_matches_differences(f"z = {expression}", point)


@pytest.mark.parametrize(
    ("expression", "dtype", "at", "expected"),
    [
        ("prod(x)", oc.float32, [0, 0, *[2] * 200], 0),
        ("cumulative_prod(x)[-1]", oc.float32, [0, 0, *[2] * 200], 0),
        ("prod(x)", oc.float16, [0.01, 0.01, 300, 300], [900, 900, 0.03, 0.03]),
        ("cumulative_prod(x)[:2]", oc.float16, [1, 1, 300, 300], [2, 1, 0, 0]),
        ("x[zeros(1000, int32)]", oc.bfloat16, [1], 1000),
        ("repeat(x, 1000)", oc.bfloat16, [1], 1000),
        ("x ** 258", oc.bfloat16, [-1], -258),
        ("log10(x) * 1024", oc.float16, [30000], 0.01482),
        ("atan(x) * 1024", oc.float16, [300], 0.01138),
        ("rsqrt(x) / 1024", oc.float16, [2**-12], -128),
        *((f"{name}(x)", oc.float32, [-1e30, 1e30], [0, 1]) for name in ("gelu", "gelu_tanh")),
        ("silu(x)", oc.float32, [-1e30, 1e30], [0, 1]),
        ("logsumexp(x)", oc.float32, [-np.inf, 1e8, 1e8], [0, 0.5, 0.5]),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
def test_a_gradient_that_fits_its_dtype_survives_the_steps_to_it(expression, dtype, at, expected):
    f = function_of(f"z = sum({expression})")
    found = oc.grad(lambda x: f({"x": x})[0])(oc.asarray(at, dtype=dtype))
    np.testing.assert_allclose(found.tolist(), expected, rtol=0.01, atol=1e-30)


def test_every_public_function_has_a_case_or_a_reason_to_have_none():
    public = {
        name
        for name, value in vars(oc).items()
        if callable(value) and not isinstance(value, type) and not name.startswith("_")
    }
    called = set(re.findall(r"(\w+)\(", " ".join(EXPRESSIONS)))
    assert public - called == WITHOUT_A_CASE
