"""examples/serve.cc answers many at once, and a request that is stopped harms nothing else."""

import contextlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import pytest
from conftest import PROGRAMS, worker_status
from programs import PATIENCE, Standing, eventually, read_line, started
from safetensors.numpy import save_file

import opchain as oc

SERVE = PROGRAMS.parents[2] / "bin/serve"
pytestmark = pytest.mark.skipif(not SERVE.exists(), reason="the examples aren't built")

RANDOM = np.random.default_rng(0)
# So wide that the largest request takes seconds.
WEIGHTS = [
    RANDOM.standard_normal(shape, "float32")
    for rows, columns in itertools.pairwise((784, 4096, 4096, 10))
    for shape in ((rows, columns), columns)
]
IMAGES = RANDOM.integers(0, 256, (64, 784), "uint8") * (RANDOM.random((64, 784)) < 0.05)
LARGEST = bytes(10_000 * 784)


def classes_of(images):
    x = images / 255
    for matrix, bias in zip(WEIGHTS[::2], WEIGHTS[1::2], strict=True):
        x = np.maximum(x, 0) @ matrix + bias
    return np.argmax(x, 1)


class Server:
    def __init__(self, process, devices):
        self.pid, self.devices = process.pid, devices
        self.address = read_line(process).removeprefix("listening on http://")

    def send(self, path, body=None, timeout_ms=1000 * PATIENCE):
        connection = HTTPConnection(self.address, timeout=PATIENCE)
        connection.request("POST" if body else "GET", path, body, {"Timeout-Ms": timeout_ms})
        return connection

    def ask(self, *arguments):
        with contextlib.closing(self.send(*arguments)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        return np.array(text.split(), int) if response.status == 200 else (response.status, text)

    def usage(self, figure):
        return [worker_status(device)[figure] for device in self.devices]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    save_file({f"weights.{n}": each for n, each in enumerate(WEIGHTS)}, folder / "w.safetensors")
    with (
        Standing(folder, 3) as them,
        oc.connect(them.addresses, timeout=PATIENCE) as own,
        started([SERVE, folder / "w.safetensors", "0", *them.addresses]) as process,
    ):
        yield Server(process, own.devices)
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_requests_at_once_get_their_own_answers_and_all_are_counted(server):
    before, wanted = server.ask("/tally"), classes_of(IMAGES)
    assert len(set(wanted)) > 2
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda two: server.ask("/classify", two.tobytes()), np.split(IMAGES, 32))
        assert np.concatenate(list(answers)).tolist() == wanted.tolist()
    assert (server.ask("/tally") - before).tolist() == np.bincount(wanted, minlength=10).tolist()


def test_stopped_requests_free_their_memory_and_leave_the_rest_whole(server):
    tally, threads = server.ask("/tally"), len(os.listdir(f"/proc/{server.pid}/task"))
    idle = [sum(each.nbytes for each in WEIGHTS[n : n + 2]) for n in (0, 2, 4)]
    idle[2] += tally.nbytes

    waiting = [server.send("/classify", LARGEST) for _ in range(6)]
    eventually(lambda: server.usage("used_bytes")[0] > idle[0] + 3 * len(LARGEST))
    status, text = server.ask("/classify", LARGEST, 50)
    assert status == 504 and "deadline" in text
    assert server.ask("/classify", IMAGES[:1].tobytes()) == classes_of(IMAGES[:1])
    assert len(os.listdir(f"/proc/{server.pid}/task")) < threads + len(waiting)
    for connection in waiting:
        connection.close()

    eventually(lambda: np.allclose(server.usage("used_bytes"), idle, rtol=0, atol=256))
    assert server.usage("queued_ops") == [0, 0, 0]
    tally[classes_of(IMAGES[:1])] += 1
    assert server.ask("/tally").tolist() == tally.tolist()


def test_a_wrong_request_is_told_why(server):
    status, text = server.ask("/classify", bytes(785))
    assert status == 400 and "785" in text
    assert server.ask("/classify", bytes(784), "soon")[0] == 400
    assert server.ask("/other")[0] == 404
    with contextlib.closing(HTTPConnection(server.address, timeout=PATIENCE)) as connection:
        connection.request("POST", "/classify", headers={"Content-Length": len(LARGEST) + 784})
        assert connection.getresponse().status == 413
