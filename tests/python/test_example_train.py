"""examples/train.py loses a worker mid-step, takes it back, and learns as well as ever."""

import re
import signal

import numpy as np
import train
from programs import PATIENCE, Standing, example, read_line, started

import opchain as oc


def lines_until(process, pattern):
    lines = [read_line(process)]
    while not re.search(pattern, lines[-1]):
        assert lines[-1], f"it ended without {pattern}: {lines}"
        lines.append(read_line(process))
    return lines


def test_it_goes_on_from_its_last_good_step_and_takes_the_worker_back(tmp_path):
    with (
        Standing(tmp_path, 3) as them,
        started(example("train", "--workers", them.listed, "--steps", 3000)) as job,
    ):
        lines = lines_until(job, "to 400: 3 workers")
        them.kill(0)
        lines += lines_until(job, ": 2 workers")
        them.start(0)
        lines += lines_until(job, ": 3 workers")
        lines += lines_until(job, "accuracy")
        assert job.wait(PATIENCE) == 0

    rounds = [tuple(map(int, each)) for each in re.findall(r"steps (\d+) to (\d+)", str(lines))]
    starts, ends = np.array(rounds).T
    assert (starts[1:] >= ends[:-1]).all(), "no step is taken twice"
    assert ends[-1] == 3000
    assert float(re.search(r"([\d.]+)%", lines[-1])[1]) > 87.5


def test_a_step_that_loses_a_rank_leaves_the_others_states_as_they_were(tmp_path):
    data = [np.arange(256 * 784).astype("uint8").reshape(256, -1), np.arange(256) % 10]
    with Standing(tmp_path, 3) as them:
        cluster = oc.connect(them.addresses, lease=1, timeout=PATIENCE)
        group = oc.Group(cluster.devices)
        step, data = group.function(train.step), group.replicate(data)
        states = step(group.replicate(train.initial_state()), data)
        before = [np.array(weights) for weights in states[2].weights]
        cluster.sync()

        them.processes[2].send_signal(signal.SIGSTOP)
        states = step(step(states, data), data)
        them.kill(2)
        for state in states[:2]:
            assert int(state.steps) == 1
            assert all(map(np.array_equal, state.weights, before))
        cluster.abandon()
