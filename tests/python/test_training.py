"""A whole training step as one op: the network of the `train` benchmark, on Fashion-MNIST."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
from conftest import worker_status

import opchain as oc

BATCH = 128


def read(name, header):
    path = Path("/usr/share/datasets/fashion-mnist") / name
    return np.frombuffer(gzip.decompress(path.read_bytes()), "uint8", offset=header)


@pytest.fixture(scope="module")
def batches():
    images = read("train-images-idx3-ubyte.gz", 16)[: 100 * BATCH * 784].astype("float32") / 255
    labels = read("train-labels-idx1-ubyte.gz", 8)[: 100 * BATCH].astype("int64")
    return list(zip(images.reshape(-1, BATCH, 784), labels.reshape(-1, BATCH), strict=True))


def initial_weights():
    random = np.random.default_rng(0)
    return [
        each
        for rows, columns in itertools.pairwise((784, 256, 128, 10))
        for each in (
            random.standard_normal((rows, columns), "float32") * (2 / rows) ** 0.5,
            np.zeros(columns, "float32"),
        )
    ]


def adam(xp, weights, gradients, moments, count):
    for w, g, (mean, square) in zip(weights, gradients, moments, strict=True):
        mean += 0.1 * (g - mean)
        square += 0.001 * (g * g - square)
        w -= 1e-3 / (1 - 0.9**count) * mean / (xp.sqrt(square / (1 - 0.999**count)) + 1e-8)


def make_step():
    weights = [oc.asarray(each) for each in initial_weights()]
    moments = [(oc.zeros_like(each), oc.zeros_like(each)) for each in weights]

    def loss(weights, x, labels):
        for n in (0, 2, 4):
            x = (oc.relu(x) if n > 0 else x) @ weights[n] + weights[n + 1]
        return -oc.mean(oc.take_along_axis(oc.log_softmax(x), labels[:, None]))

    @oc.function
    def step(x, labels, count):
        value, gradients = oc.value_and_grad(loss)(weights, x, labels)
        adam(oc, weights, gradients, moments, count)
        return value

    return step


def losses_by_numpy(batches):
    """In float64, with the backward pass written out."""
    weights = [each.astype("float64") for each in initial_weights()]
    moments = [(np.zeros_like(each), np.zeros_like(each)) for each in weights]
    for count, (x, labels) in enumerate(batches, 1):
        layers = [x]
        for n in (0, 2):
            layers.append(np.maximum(layers[-1] @ weights[n] + weights[n + 1], 0))
        odds = np.exp(layers[-1] @ weights[4] + weights[5])
        chances = odds / odds.sum(1, keepdims=True)
        yield -np.log(chances[range(BATCH), labels]).mean()

        error = (chances - np.eye(10)[labels]) / BATCH
        gradients = []
        for n in (2, 1, 0):
            gradients[:0] = layers[n].T @ error, error.sum(0)
            error = (error @ weights[2 * n].T) * (layers[n] > 0)
        adam(np, weights, gradients, moments, count)


def test_the_first_losses_are_those_of_backpropagation_by_hand(cluster, batches):
    step = make_step()
    losses = [float(step(*batch, count)) for count, batch in enumerate(batches[:20], 1)]
    np.testing.assert_allclose(losses, list(losses_by_numpy(batches[:20])), rtol=0, atol=1e-4)


def test_a_steady_step_learns_and_takes_no_new_memory(cluster, batches):
    step = make_step()
    resident = [(oc.asarray(x), oc.asarray(labels)) for x, labels in batches]
    counts = itertools.count(1)
    stat = Path(f"/proc/{worker_status(cluster.devices[0])['pid']}/stat")

    def epoch():
        """The last loss, and how many pages the worker touched for the first time."""
        before = int(stat.read_text().split()[9])
        losses = [float(step(*batch, next(counts))) for batch in resident]
        return losses[-1], int(stat.read_text().split()[9]) - before

    epoch()
    loss, pages = min((epoch() for _ in range(3)), key=lambda outcome: outcome[1])
    assert loss < 0.6
    # One step's temporaries are hundreds of pages.
    assert pages < len(resident)
