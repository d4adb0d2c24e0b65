"""examples/kmeans.py gives NumPy's results for a file that no worker could hold."""

import re
from pathlib import Path

import numpy as np
import pytest
from conftest import worker_status
from programs import PATIENCE, Standing, run_example

import opchain as oc

MEMORY = 16 * 2**20
COLUMNS, CLUSTERS, ROUNDS = 24, 5, 3


def bytes_read(process):
    return int(re.match(r"rchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])


def test_each_worker_reads_its_share_and_the_client_moves_almost_nothing(tmp_path):
    random = np.random.default_rng(0)
    x = random.standard_normal((4 * MEMORY // 4 // COLUMNS + 1, COLUMNS), "float32")
    x += 1000 + 2 * random.standard_normal((CLUSTERS, COLUMNS))[random.choice(CLUSTERS, len(x))]
    np.save(tmp_path / "x.npy", x)

    flags = [f"--memory-limit={MEMORY}", f"--data-dir={tmp_path}"]
    with Standing(tmp_path, 2, *flags) as them, oc.connect(them.addresses, timeout=PATIENCE) as own:
        options = ["--workers", them.listed, "--clusters", CLUSTERS, "--rounds", ROUNDS]
        done = run_example("kmeans", "x.npy", *options, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert f"round {ROUNDS}: 100%" in done.stderr
        for process in them.processes:
            assert 0.45 < bytes_read(process) / (ROUNDS + 1) / x.nbytes < 0.55
        counts = [worker_status(device) for device in own.devices]
        assert 0 < sum(each["sent_bytes"] + each["received_bytes"] for each in counts) < 2**20

    x, got = x.astype(float), np.load(tmp_path / "kmeans.npz")
    centres = x[:CLUSTERS]
    for _ in range(ROUNDS):
        nearest = np.argmin([np.square(x - centre).sum(1) for centre in centres], axis=0)
        centres = np.array([x[nearest == n].mean(0) for n in range(CLUSTERS)])
    assert got["counts"].tolist() == np.bincount(nearest).tolist()
    for name, wanted in {"mean": x.mean(0), "std": x.std(0), "centres": centres}.items():
        np.testing.assert_allclose(got[name], wanted, rtol=1e-10, err_msg=name)


@pytest.mark.parametrize("name, cause", [("line.npy", "a table is needed"), ("no.npy", "no.npy")])
def test_a_file_that_will_not_do_is_named(tmp_path, name, cause):
    np.save(tmp_path / "line.npy", np.zeros(3))
    done = run_example("kmeans", name, cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.startswith("kmeans: ") and cause in done.stderr
