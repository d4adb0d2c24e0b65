"""Normalisations and recurrent cells."""

import opchain as oc

from .arguments import along, at


def batch_norm(x, scale, bias, mean, variance, epsilon=1e-5, momentum=0.9, training_mode=0):
    if training_mode:
        axes = (0, *range(2, x.ndim))
        now = oc.mean(x, axis=axes), oc.var(x, axis=axes)
        pairs = zip((mean, variance), now, strict=True)
        running = [momentum * old + (1 - momentum) * new for old, new in pairs]
        return batch_norm(x, scale, bias, *now, epsilon), *running
    scale, bias, mean, variance = (along(each, 1, x.ndim) for each in (scale, bias, mean, variance))
    return (x - mean) * oc.rsqrt(variance + epsilon) * scale + bias


def instance_norm(x, scale, bias, epsilon=1e-5):
    scale, bias = along(scale, 1, x.ndim), along(bias, 1, x.ndim)
    return oc.layer_norm(x, scale, bias, eps=epsilon, axis=tuple(range(2, x.ndim)))


def layer_norm(x, scale, bias, axis=-1, epsilon=1e-5):
    axes = tuple(range(x.ndim))[axis:]
    return (
        oc.layer_norm(x, scale, bias, eps=epsilon, axis=axes),
        oc.mean(x, axis=axes, keepdims=True),
        oc.rsqrt(oc.var(x, axis=axes, keepdims=True) + epsilon),
    )


def local_response_norm(x, size, alpha=1e-4, beta=0.75, bias=1.0):
    squares = oc.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[at(1, slice(i, i + x.shape[1]))] for i in range(size))
    return x / (bias + alpha / size * total) ** beta


def _gates(x, count):
    return oc.unstack(x.reshape(*x.shape[:-1], count, -1), axis=-2)


# A cell takes the step's input, already weighted and biased, the recurrent weights, and the state.
def _rnn_cell(x, r, peepholes, h):
    return (oc.tanh(x + h @ r.T),)


def _gru_cell(x, r, peepholes, h):
    (x_update, x_reset, x_new), (r_update, r_reset, r_new) = _gates(x, 3), _gates(r.T, 3)
    update, reset = oc.sigmoid(x_update + h @ r_update), oc.sigmoid(x_reset + h @ r_reset)
    return ((1 - update) * oc.tanh(x_new + (reset * h) @ r_new) + update * h,)


def _lstm_cell(x, r, peepholes, h, c):
    enter, leave, forget, new = _gates(x + h @ r.T, 4)
    p_enter, p_leave, p_forget = (0, 0, 0) if peepholes is None else _gates(peepholes[0], 3)
    c = oc.sigmoid(forget + p_forget * c) * c + oc.sigmoid(enter + p_enter * c) * oc.tanh(new)
    return oc.sigmoid(leave + p_leave * c) * oc.tanh(c), c


def _recurrent(cell, state_count):
    """Forwards only, over sequences of full length."""

    def operator(
        x, w, r, b=None, lengths=None, h=None, c=None, peepholes=None, *, hidden_size, layout=0
    ):
        if layout:
            x, h, c = (each if each is None else oc.moveaxis(each, 0, 1) for each in (x, h, c))
        zeros = oc.zeros((x.shape[1], hidden_size), dtype=x.dtype)
        state = [zeros if each is None else each[0] for each in (h, c)[:state_count]]
        history = []
        for step in x @ w[0].T + (0 if b is None else sum(_gates(b[0], 2))):
            state = cell(step, r[0], peepholes, *state)
            history.append(state[0])
        y = oc.stack(history)[:, None]
        last = [oc.expand_dims(each, axis=layout) for each in state]
        return oc.moveaxis(y, 2, 0) if layout else y, *last

    return operator


OPERATORS = {
    "BatchNormalization": batch_norm,
    "GRU": _recurrent(_gru_cell, 1),
    "InstanceNormalization": instance_norm,
    "LRN": local_response_norm,
    "LSTM": _recurrent(_lstm_cell, 2),
    "LayerNormalization": layer_norm,
    "MeanVarianceNormalization": lambda x, axes=(0, 2, 3): oc.layer_norm(x, eps=0, axis=axes),
    "RNN": _recurrent(_rnn_cell, 1),
}
