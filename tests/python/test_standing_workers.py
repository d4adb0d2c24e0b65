"""Workers that an operator runs: credentials, one name for them all, and drains."""

import os
import subprocess

import pytest
from conftest import PROGRAMS
from programs import PATIENCE, PRELUDE, Standing, command, eventually

import opchain as oc

# A network of its own with just loopback, where names come only from the test's files.
ISOLATED = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-ec"]
SETUP = """
    PATH=$PATH:/usr/sbin:/sbin; ip link set lo up
    mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf
    RESOLV_MULTI=on exec "$@"
"""
OPERATOR = f"""
import json, pathlib, socket, subprocess, pytest

def start(host, *flags):
    "A worker that ends with this program."
    own, its = socket.socketpair()
    arguments = ["--listen", host, "--threads=1", f"--parent-fd={{its.fileno()}}"]
    subprocess.Popen(["{PROGRAMS}/opchaind", *arguments, *flags], pass_fds=[its.fileno()])
    its.close()
    assert own.recv(100)
    return own

def name(*hosts):
    pathlib.Path("hosts").write_text("".join(f"{{host}} pods\\n" for host in hosts))

def hosts_of(devices):
    return [device.address.removeprefix("pods@").removesuffix(":7470") for device in devices]
"""


def opchainctl(*arguments):
    subprocess.run([PROGRAMS / "opchainctl", *arguments], capture_output=True, check=True)


@pytest.fixture
def isolated(tmp_path):
    """Runs a program where the name "pods" means what its `name()` last said."""
    (tmp_path / "hosts").touch()
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    opchainctl("credentials", "create", tmp_path, "--node", "pods")

    def run(program):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 3 * PATIENCE}
        env = os.environ | {"PYTHONPATH": str(PROGRAMS.parents[1])}
        return subprocess.run([*ISOLATED, SETUP, "sh", *program], env=env, check=False, **options)

    if (probe := run(["true"])).returncode != 0:
        pytest.skip(f"no namespaces are to be had: {probe.stderr}")

    def check(source):
        done = run(command(source, PRELUDE + OPERATOR))
        assert done.returncode == 0, done.stderr

    return check


@pytest.fixture
def standing(tmp_path):
    """A cluster of two workers that `opchainctl` can reach."""
    with Standing(tmp_path, 2) as them, oc.connect(them.addresses, timeout=PATIENCE) as cluster:
        yield cluster


def test_one_name_finds_every_worker_in_order_and_over_tls(isolated):
    isolated(f"""
        flags = ["--credentials=nodes/pods", "--mutual-tls=true"]
        workers = [start(f"127.0.0.{{n}}", *flags) for n in (2, 9, 10)]
        name("127.0.0.10", "::1", "127.0.0.2", "127.0.0.2")
        cluster = oc.connect("all:pods", credentials="users/client")
        assert hosts_of(cluster.devices) == ["127.0.0.2", "127.0.0.10"]

        name("127.0.0.10", "127.0.0.9", "127.0.0.2")
        assert hosts_of(cluster.add("all:pods:7470")) == ["127.0.0.9"]
        assert cluster.add("all:pods") == []
        x = oc.ones(2**20)
        sums = oc.Group(cluster.devices).all_reduce([x.to_device(d) for d in cluster.devices])
        assert (np.asarray(sums[2]) == 3).all()

        tool = ["{PROGRAMS}/opchainctl", "--credentials=users/admin", "--worker=all:pods", "--json"]
        assert len(json.loads(subprocess.check_output([*tool, "status"]))["workers"]) == 3

        name()
        cluster.remove("127.0.0.10")
        assert hosts_of(cluster.devices) == ["127.0.0.2", "127.0.0.9"]
        cluster.remove("all:pods")
        assert cluster.devices == []
    """)


def test_a_name_that_does_not_resolve_yet_is_waited_for(isolated):
    isolated("""
        token = "users/client/token"
        worker = start("[::1]", "--token-file", token)
        with pytest.raises(oc.WorkerLostError, match='no workers under the name "pods"'):
            oc.connect("all:pods", token_file=token, timeout=0.1)

        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            oc.connect("all:pods", token_file=token, timeout=3600)

        threading.Timer(0.3, name, ["::1"]).start()
        with oc.connect("all:pods", token_file=token, timeout=3600) as cluster:
            assert hosts_of(cluster.devices) == ["[::1]"]
    """)


def test_a_job_hears_of_a_drain_and_moves_away(standing, capfd):
    a, b = standing.devices
    x = oc.arange(3, device=a)
    assert standing.draining == []

    opchainctl("--worker", a.address, "drain", "--no-wait")
    eventually(lambda: standing.draining)
    (drain,) = standing.draining
    assert (drain.address, drain.devices[0], drain.time_left) == (a.address, a, None)
    with pytest.raises(oc.DrainingError):
        oc.connect(a.address, timeout=PATIENCE)

    opchainctl("--worker", a.address, "drain", "--undo")
    eventually(lambda: not standing.draining)
    opchainctl("--worker", a.address, "drain", "--no-wait", "--deadline", "1h")
    eventually(lambda: standing.draining)
    assert 3600 - 2 * PATIENCE < standing.draining[0].time_left <= 3600

    x = (x + 1).to_device(b)
    standing.remove(drain.address)
    assert (x.tolist(), standing.devices, standing.draining) == ([1, 2, 3], [b], [])
    begun, undone, with_deadline = capfd.readouterr().err.splitlines()
    assert f"{a.worker} is being drained" in begun
    assert "no longer" in undone
    assert "will end this job's session in" in with_deadline


def test_a_job_that_stays_past_the_deadline_loses_that_worker_alone(standing):
    a, b = standing.devices
    x, y = oc.ones(1, device=a), oc.ones(1, device=b)
    opchainctl("--worker", a.address, "drain", "--deadline", "1ms")
    eventually(lambda: not a.alive)
    with pytest.raises(oc.DrainingError) as raised:
        x.tolist()
    assert (raised.value.code, raised.value.worker) == ("draining", a.worker)
    assert (y.tolist(), standing.devices, standing.draining) == ([1.0], [b], [])

    opchainctl("--worker", a.address, "drain", "--undo")
    assert oc.ones(1, device=standing.add(a.address)[0]).tolist() == [1.0]


def test_a_job_that_rejoins_has_a_worker_back_after_a_restart_or_a_drain(tmp_path):
    with (
        Standing(tmp_path, 2) as them,
        oc.connect(them.addresses, lease=1, timeout=PATIENCE, rejoin=True) as cluster,
    ):
        old, other = cluster.devices
        x = oc.ones(1, device=old)
        cluster.sync()
        them.kill(0)
        eventually(lambda: cluster.devices == [other])
        them.start(0)
        eventually(lambda: len(cluster.devices) == 2)
        new = cluster.devices[0]
        assert (new.address, old.alive, oc.ones(1, device=new).tolist()) == (
            old.address,
            False,
            [1],
        )
        with pytest.raises(oc.WorkerLostError):
            x.tolist()

        opchainctl("--worker", new.address, "drain", "--deadline", "1ms")
        eventually(lambda: cluster.devices == [other])
        with pytest.raises(oc.DrainingError):
            cluster.sync()
        opchainctl("--worker", new.address, "drain", "--undo")
        eventually(lambda: len(cluster.devices) == 2)
        assert oc.Group(cluster.devices).all_reduce([1, 2])[0] == 3


def test_a_worker_that_was_removed_is_not_rejoined_and_one_that_stays_away_holds_nothing_up(
    tmp_path,
):
    with Standing(tmp_path, 4) as them:
        cluster = oc.connect(them.addresses, lease=1, timeout=3600, rejoin=True)
        for n in range(3):
            them.kill(n)
        eventually(lambda: len(cluster.devices) == 1)
        cluster.remove(them.addresses[0])
        them.start(0)
        oc.connect(them.addresses[0], timeout=PATIENCE).close()
        them.start(1)
        eventually(lambda: len(cluster.devices) > 1)
        assert [device.address for device in cluster.devices] == them.addresses[1::2]
        with pytest.raises(oc.WorkerLostError):
            cluster.close()
