"""Ctrl-C ends any wait at once, and leaves the session usable."""

import os
import pty
import select
import signal
import socket
import time

import pytest
from programs import PATIENCE, command, eventually, read_line, started

# The time is the product's promise. It is taken in the program, from when the signal was sent.
PROMPTLY = 0.2

TEMPLATE = """
cluster = oc.launch(1)
(worker,) = children()
scope = oc.Scope()
{prepare}
try:
    print("waiting")
    with scope:
        {wait}
except KeyboardInterrupt:
    print(time.monotonic())
os.kill(worker, signal.SIGCONT)
scope.cancel()
cluster.sync()
print(int(oc.sum(oc.arange(4))))
"""
STOP = "os.kill(worker, signal.SIGSTOP)"
WAITS = {
    "a fetch": ("", "endless().item()"),
    "a future": ("", "endless().fetch().result()"),
    "a shape": ("", "oc.nonzero(oc.reshape(endless(), (1,)))[0].shape"),
    "a sync": ("", "endless(); cluster.sync()"),
    "a scope's sync": ("", "endless(); scope.sync()"),
    "a save": ("", "oc.save(sys.argv[1], endless())"),
    "back-pressure": ("x = oc.ones(2)", "endless(); [x.__iadd__(1) for _ in range(10**6)]"),
    "an upload": (f"data = np.ones(2**26, 'uint8'); {STOP}", "oc.asarray(data)"),
    "joining a worker": ("", "cluster.add(sys.argv[2])"),
    "connecting": ("", "oc.connect(sys.argv[2], timeout=600)"),
}


def interrupt_when_blocked(process):
    """Returns how long the program took to notice."""
    assert read_line(process) == "waiting"

    def sleeps():
        with open(f"/proc/{process.pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "S"

    eventually(lambda: all(sleeps() and not time.sleep(0.01) for _ in range(10)))
    sent = time.monotonic()
    process.send_signal(signal.SIGINT)
    return float(read_line(process)) - sent


@pytest.mark.parametrize("name", WAITS)
def test_sigint_interrupts_a_wait_and_the_session_goes_on(name, tmp_path):
    prepare, wait = WAITS[name]
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(tmp_path / "s"))
        silent.listen()
        arguments = command(TEMPLATE.format(prepare=prepare, wait=wait))
        with started([*arguments, tmp_path / "x.npy", f"unix:{tmp_path / 's'}"]) as process:
            assert interrupt_when_blocked(process) < PROMPTLY
            assert read_line(process) == "6"
            assert process.wait(PATIENCE) == 0


GROUP_TEMPLATE = """
cluster = oc.launch(2)
group = oc.Group(cluster.devices)
step = group.function(lambda rank, x: rank.all_reduce(x))
x = group.replicate(np.ones((), "float32"))
step(x)
worker, scope = children()[1], oc.Scope()
cluster.sync()
try:
    print("waiting")
    with scope:
        {wait}
except KeyboardInterrupt:
    print(time.monotonic())
os.kill(worker, signal.SIGCONT)
scope.cancel()
cluster.sync()
print([int(each) for each in group.all_reduce(x) + step(x)])
"""
LATE = "late = endless(group.devices[1])"
GROUP_WAITS = {
    "a collective": f"{LATE}; group.all_reduce([x[0], late])[0].item()",
    "a function": f"{LATE}; step([x[0], late])[0].item()",
    "a barrier": f"{LATE}; group.barrier(); cluster.sync()",
    "a recv": "group[0].recv(1).item()",
    "back-pressure on collectives": f"{LATE}; [group.all_reduce(x) for _ in range(10**6)]",
    "back-pressure on functions": f"{LATE}; [step(x) for _ in range(10**6)]",
    "making a group": f"{STOP}; oc.Group(cluster.devices)",
}


@pytest.mark.parametrize("name", GROUP_WAITS)
def test_r14_sigint_interrupts_a_groups_wait_and_the_group_goes_on(name):
    with started(command(GROUP_TEMPLATE.format(wait=GROUP_WAITS[name]))) as process:
        assert interrupt_when_blocked(process) < PROMPTLY
        assert read_line(process) == "[2, 2, 2, 2]"
        assert process.wait(PATIENCE) == 0


def test_an_interrupted_write_leaves_the_tensor_as_it_was():
    source = """
        x, steps, scope = oc.zeros(2), 0, oc.Scope()
        with scope:
            gate = endless()
        # This op holds the chain up until its input is cancelled.
        held = gate + 1
        try:
            print("waiting")
            while True:
                x += 1
                steps += 1
        except KeyboardInterrupt:
            print(time.monotonic())
        scope.cancel()
        print(x.tolist() == [steps, steps])
    """
    with started(command(source)) as process:
        assert interrupt_when_blocked(process) < PROMPTLY
        assert read_line(process) == "True"


@pytest.mark.parametrize("block", ["endless().item()", "endless(); print(end='')"])
def test_sigint_ends_a_program_that_has_endless_work(block):
    """The second waits as it leaves the `with`."""
    source = f"""
        try:
            with oc.launch(1):
                print("waiting")
                {block}
        except KeyboardInterrupt:
            print(time.monotonic())
            print(children())
    """
    with started(command(source)) as process:
        assert interrupt_when_blocked(process) < 5
        assert read_line(process) == "[]"


def test_a_long_transfer_shows_progress_on_a_terminal():
    source = f"""
        cluster = oc.launch(1)
        (worker,) = children()
        {STOP}
        print(worker)
        print(int(oc.sum(oc.asarray(np.ones(2**26, "uint8")))))
    """
    ours, theirs = pty.openpty()
    with started(command(source), stderr=theirs) as process:
        worker = int(read_line(process))
        try:
            assert select.select([ours], [], [], PATIENCE)[0]
            assert b"of 64 MiB" in os.read(ours, 1000)
        finally:
            os.kill(worker, signal.SIGCONT)
        assert read_line(process) == str(2**26)
    os.close(ours)
    os.close(theirs)
