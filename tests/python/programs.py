"""Whole Python programs, each in a process of its own."""

import contextlib
import select
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from conftest import PROGRAMS

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE = 60
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import opchain as oc

def endless(device=None):
    "An op that takes no memory, and hours."
    return oc.sum(oc.broadcast_to(oc.ones(1, oc.float32, device=device), (2**50,)))

def children():
    "Not from each thread's own list, since a thread may be ending, and passing its children on."
    def is_child(pid):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                return int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid()
        except OSError:
            return False
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and is_child(pid)]
"""


def command(source, prelude=PRELUDE):
    return [sys.executable, "-u", "-c", prelude + textwrap.dedent(source)]


def run(source, prelude=PRELUDE, **options):
    return subprocess.run(
        command(source, prelude),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
        **options,
    )


def output(source, **options):
    """Of a program that must end well, and say nothing on standard error."""
    done = run(source, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@contextlib.contextmanager
def started(arguments, **options):
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, bufsize=0, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def example(name, *arguments):
    return [sys.executable, "-u", EXAMPLES / f"{name}.py", *map(str, arguments)]


def run_example(name, *arguments, **options):
    options |= {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run(example(name, *arguments), check=False, **options)


class Standing(contextlib.ExitStack):
    """Workers that an operator runs, on sockets in `folder`."""

    def __init__(self, folder, count, *flags):
        super().__init__()
        self.addresses, self.flags = [f"unix:{folder}/w{n}" for n in range(count)], flags
        self.listed = ",".join(self.addresses)
        self.processes = [None] * count
        for n in range(count):
            self.start(n)

    def start(self, n):
        program = [PROGRAMS / "opchaind", "--listen", self.addresses[n], "--threads=1", *self.flags]
        self.processes[n] = self.enter_context(started(program, stderr=subprocess.DEVNULL))

    def kill(self, n):
        self.processes[n].kill()
        self.processes[n].wait()


def read_line(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], "the program said nothing"
    return process.stdout.readline().decode().strip()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
