"""examples/stencil.py solves what NumPy does, to the same bits on any number of workers."""

import numpy as np
import stencil
from matplotlib import image
from programs import run_example

import opchain as oc

SIZE, STEPS = 100, 160


def on_numpy():
    c2, now, before = stencil.speeds(SIZE), *np.zeros((2, SIZE + 2, SIZE))
    for n in range(STEPS):
        now[0] = np.sin(2 * np.pi * n / stencil.PERIOD)
        around = sum(np.roll(now, by, axis) for by in (1, -1) for axis in (0, 1))
        change = c2 * (around - 4 * now)[1:-1]
        before[1:-1, 1:-1] = ((2 * now - before)[1:-1] + change)[:, 1:-1]
        now, before = before, now
    return now[1:-1]


def test_any_number_of_workers_gives_the_bits_of_one():
    fields = []
    for count in (1, 2, 3):
        with oc.launch(count) as cluster:
            fields.append(stencil.solve(cluster, SIZE, STEPS))
    assert abs(fields[0][2 * SIZE // 3 :]).max() > 0.05, "the wave crosses every boundary"
    np.testing.assert_allclose(fields[0], on_numpy(), atol=1e-4)
    assert fields[0].tobytes() == fields[1].tobytes() == fields[2].tobytes()


def test_it_draws_the_waves(tmp_path):
    done = run_example("stencil", "--size", SIZE, "--steps", STEPS, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    picture, field = image.imread(tmp_path / "waves.png"), on_numpy()
    blueness = picture[..., 2] - picture[..., 0]
    assert (np.sign(blueness) == np.sign(field))[abs(field) > 0.1].all()


def test_a_grid_too_small_to_divide_is_refused(tmp_path):
    done = run_example("stencil", "--size", 3, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "stencil: each of 2 workers needs two rows\n")
