"""Losses and optimisers."""

import opchain as oc


def negative_log_likelihood(x, target, weight=None, ignore_index=None, reduction="mean"):
    counted = (
        oc.ones_like(target, dtype=oc.bool) if ignore_index is None else target != ignore_index
    )
    target = oc.where(counted, target, 0)
    weights = counted.astype(x.dtype) if weight is None else counted * weight[target]
    losses = -oc.take_along_axis(x, target[:, None], axis=1)[:, 0] * weights
    if reduction == "none":
        return losses
    return oc.sum(losses) / oc.sum(weights) if reduction == "mean" else oc.sum(losses)


def cross_entropy(scores, *inputs, **attributes):
    log_probabilities = oc.log_softmax(scores, axis=1)
    return negative_log_likelihood(log_probabilities, *inputs, **attributes), log_probabilities


def _adagrad(rate, step, x, gradient, squares, decay_factor=0.0, epsilon=1e-6):
    squares = squares + gradient * gradient
    return x - rate / (1 + step * decay_factor) * gradient / (oc.sqrt(squares) + epsilon), squares


def _adam(rate, step, x, gradient, mean, squares, alpha=0.9, beta=0.999, epsilon=1e-6):
    mean = alpha * mean + (1 - alpha) * gradient
    squares = beta * squares + (1 - beta) * gradient * gradient
    rate = oc.where(step > 0, rate * oc.sqrt(1 - beta**step) / (1 - alpha**step), rate)
    return x - rate * mean / (oc.sqrt(squares) + epsilon), mean, squares


def _momentum(rate, step, x, gradient, velocity, alpha, beta, mode):
    velocity = alpha * velocity + oc.where(step > 0, beta * gradient, gradient)
    return x - rate * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity


def _optimiser(update):
    """The inputs are all parameters, then all gradients, then each kind of state."""

    def operator(rate, step, *inputs, output_count, norm_coefficient=0.0, **attributes):
        count, step, results = len(inputs) - output_count, step.astype(rate.dtype), []
        for x, gradient, *state in (inputs[i::count] for i in range(count)):
            gradient = gradient + norm_coefficient * x
            results.append(update(rate, step, x, gradient, *state, **attributes))
        return [each for kind in zip(*results, strict=True) for each in kind]

    return operator


OPERATORS = {
    "Adagrad": _optimiser(_adagrad),
    "Adam": _optimiser(_adam),
    "Momentum": _optimiser(_momentum),
    "NegativeLogLikelihoodLoss": negative_log_likelihood,
    "SoftmaxCrossEntropyLoss": cross_entropy,
}
