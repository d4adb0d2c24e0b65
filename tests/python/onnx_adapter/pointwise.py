"""Arithmetic, comparisons, activations and casts."""

import functools

import opchain as oc

from .arguments import dtype_of


def _folded(function):
    return lambda *operands: functools.reduce(function, operands)


def _is_float(x):
    return oc.isdtype(x.dtype, "real floating")


def mod(a, b, fmod=0):
    """With `fmod` the result has the dividend's sign, as in C."""
    return oc.sign(a) * (abs(a) % abs(b)) if fmod else a % b


def divide(a, b):
    """Integer quotients are rounded towards zero."""
    return a / b if _is_float(a) else (a - mod(a, b, fmod=1)) // b


def is_inf(x, detect_negative=1, detect_positive=1):
    return oc.isinf(x) & oc.where(x < 0, bool(detect_negative), bool(detect_positive))


def elu(x, alpha=1.0):
    return oc.where(x < 0, alpha * oc.expm1(x), x)


def hard_sigmoid(x, alpha=0.2, beta=0.5):
    return oc.clip(alpha * x + beta, 0, 1)


def shrink(x, bias=0.0, lambd=0.5):
    return oc.where(abs(x) > lambd, x - oc.sign(x) * bias, 0)


def dropout(x, given_ratio=None, training_mode=None, *, ratio=None, seed=None):
    """Only where it drops nothing."""
    assert training_mode is None or not training_mode or given_ratio == 0
    return x, oc.ones_like(x, dtype=oc.bool)


_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Clip Cos Cosh Equal Erf Exp Floor Greater IsNaN
    Less Log Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh Where
"""

OPERATORS = {name: getattr(oc, name.lower()) for name in _SAME_NAME.split()} | {
    "And": oc.logical_and,
    "BitShift": lambda x, bits, direction: x << bits if direction == "LEFT" else x >> bits,
    "Cast": lambda x, to: x.astype(dtype_of(to)),
    "CastLike": lambda x, like: x.astype(like.dtype),
    "Celu": lambda x, alpha=1.0: alpha * elu(x / alpha),
    "Div": divide,
    "Dropout": dropout,
    "Elu": elu,
    "GreaterOrEqual": oc.greater_equal,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": lambda x: x * hard_sigmoid(x, 1 / 6),
    "Identity": lambda x: x,
    "IsInf": is_inf,
    "LeakyRelu": lambda x, alpha=0.01: oc.where(x < 0, alpha * x, x),
    "LessOrEqual": oc.less_equal,
    "Max": _folded(oc.maximum),
    "Mean": lambda *operands: functools.reduce(oc.add, operands) / len(operands),
    "Min": _folded(oc.minimum),
    "Mod": mod,
    "Mul": oc.multiply,
    "Neg": oc.negative,
    "Not": oc.logical_not,
    "Or": oc.logical_or,
    "PRelu": lambda x, slope: oc.where(x < 0, slope * x, x),
    "Pow": lambda x, exponent: (x**exponent).astype(x.dtype),
    "Selu": lambda x, alpha=1.67326319, gamma=1.05070102: gamma * elu(x, alpha),
    "Shrink": shrink,
    "Softplus": lambda x: oc.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sub": oc.subtract,
    "Sum": _folded(oc.add),
    "ThresholdedRelu": lambda x, alpha=1.0: oc.where(x > alpha, x, 0),
    "Xor": oc.logical_xor,
}
