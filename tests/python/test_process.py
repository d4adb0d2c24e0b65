"""The package as part of a process: its default worker, threads, fork, exit and other libraries."""

import importlib.util
import os
import signal
import subprocess

import pytest
from conftest import PROGRAMS
from programs import PRELUDE, command, eventually, is_running, output, read_line, run, started


def test_importing_starts_nothing_and_the_first_tensor_starts_one_worker():
    source = """
        print(len(children()))
        threads = [threading.Thread(target=oc.ones, args=(1,)) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(len(children()), oc.ones(2).tolist())
    """
    assert output(source).splitlines() == ["0", "1 [1.0, 1.0]"]


def test_opchain_workers_comes_before_a_local_worker(tmp_path):
    address = f"unix:{tmp_path / 'w.sock'}"
    with started([PROGRAMS / "opchaind", "--listen", address], stderr=subprocess.DEVNULL):
        source = "print(oc.ones(1).device.address, children())"
        assert output(source, env=os.environ | {"OPCHAIN_WORKERS": address}) == f"{address} []"


def test_tensors_go_to_the_innermost_open_cluster():
    source = """
        from concurrent.futures import ThreadPoolExecutor
        outer = oc.launch(1)
        assert oc.ones(1).device == outer.devices[0]
        with oc.launch(1) as inner:
            assert oc.ones(1).device == inner.devices[0] != outer.devices[0]
            assert ThreadPoolExecutor().submit(oc.ones, 1).result().device == inner.devices[0]
            later = oc.launch(1)
            assert oc.ones(1).device == inner.devices[0]
            later.close()
            there = oc.ones(1, device=outer.devices[0])
            assert oc.zeros_like(there).device == (there + np.ones(1)).device == there.device
        print(oc.ones(1).device == outer.devices[0], len(children()))
    """
    assert output(source) == "True 1"


@pytest.mark.parametrize("ending", ["pass", "sys.exit()", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_launched_workers_end_with_the_program(ending):
    done = run(f"x = oc.ones(1)\nprint(*children())\n{ending}")
    assert done.stderr == ""
    eventually(lambda: not is_running(int(done.stdout)))


def test_exit_finishes_a_save_and_reports_a_failure_that_nobody_saw(tmp_path):
    done = run(f"oc.save_async('{tmp_path}/x.npy', oc.arange(10**6))\nbad = oc.arange(3) // 0")
    assert (tmp_path / "x.npy").stat().st_size > 8 * 10**6
    assert "a failure went unseen: floor_divide" in done.stderr


def test_an_uncaught_exception_does_not_wait_for_endless_work():
    done = run("x = endless()\nraise RuntimeError('oops')")
    assert done.returncode == 1
    assert done.stderr.endswith("RuntimeError: oops\n")


def test_daemon_threads_may_be_in_the_library_at_exit():
    source = """
        def issue():
            x = oc.ones(2)
            try:
                while True:
                    x += 1
                    x[0].item()
            except oc.WorkerLostError:
                pass
        stuck = oc.Scope()
        with stuck:
            never = endless()
        unresolved = never.fetch()
        def wait():
            while True:
                unresolved.wait(0.001)
        for target in (issue, issue, wait, wait):
            threading.Thread(target=target, daemon=True).start()
        oc.ones(1).item()
        stuck.cancel()
    """
    for _ in range(5):
        assert output(source) == ""


def test_a_forked_child_is_told_why_not_and_leaves_its_parent_whole():
    source = """
        x = oc.arange(4)
        view, future = x[1:], x.fetch()
        for ending in (sys.exit, os._exit):
            if (child := os.fork()) == 0:
                for attempt in (lambda: x + 1, x.tolist, lambda: oc.ones(1), oc.launch):
                    try:
                        attempt()
                    except oc.Error as error:
                        print("spawn" in str(error), end=" ")
                del x, view, future
                ending(0)
            print(os.waitpid(child, 0)[1])
        print((view + 1).tolist())
    """
    assert output(source).splitlines() == [*["True True True True 0"] * 2, "[2, 3, 4]"]


@pytest.mark.parametrize("first", ["import ssl", ""], ids=["ssl first", "opchain first"])
def test_a_forked_child_exits_though_another_thread_held_a_lock_of_openssl(first):
    source = """
        import ctypes
        cluster = oc.launch(1)
        crypto = ctypes.CDLL(oc._core.__file__)
        inside, forked = threading.Event(), threading.Event()

        @ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_char_p)
        def hash_under_lock(name):
            inside.set()
            forked.wait()
            return 0

        # Once it has a table like this, OpenSSL crashes if it registers its names or cleans up.
        crypto.OPENSSL_init_ssl(ctypes.c_uint64(0), None)
        table = crypto.OBJ_NAME_new_index(hash_under_lock, None, None)
        threading.Thread(target=crypto.OBJ_NAME_get, args=(b"name", table)).start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(20)
            sys.exit(3)
        forked.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        cluster.close()
        os._exit(0)
    """
    assert output(source, prelude=first + PRELUDE) == "3"


def test_a_child_forked_before_any_cluster_has_its_own():
    source = """
        import multiprocessing
        def square(n):
            return int(oc.asarray(n) ** 2)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(square, range(4)))
    """
    assert output(source) == "[0, 1, 4, 9]"


GRPC = """
    import grpc
    from concurrent.futures import ThreadPoolExecutor
    server = grpc.server(ThreadPoolExecutor(1))
    echo = grpc.unary_unary_rpc_method_handler(lambda request, context: request)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("s", {"echo": echo})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        assert channel.unary_unary("/s/echo")(b"hello") == b"hello"
    # Without grace it may cut the closing connection, which grpcio logs.
    server.stop(60).wait()
"""
TORCH = """
    import torch
    assert (torch.ones(8, 8) @ torch.ones(8, 8)).sum() == 512
"""
OPCHAIN = """
    import opchain
    assert float(opchain.sum(opchain.ones((8, 8)) @ opchain.ones((8, 8)))) == 512
"""


@pytest.mark.parametrize(
    ("module", "other"), [("grpc", GRPC), ("torch", TORCH)], ids=["grpc", "torch"]
)
@pytest.mark.parametrize("first", [True, False])
def test_it_works_beside_another_library_in_either_order(module, other, first):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is not installed")
    parts = (OPCHAIN, other, OPCHAIN) if first else (other, OPCHAIN, other)
    assert output("".join(parts), prelude="") == ""


def test_a_killed_worker_fails_what_waits_for_it():
    source = """
        x = endless()
        print(*children())
        try:
            x.item()
        except ConnectionError as error:
            print(type(error).__name__, error.code, error.worker, x.device.alive)
    """
    with started(command(source)) as process:
        os.kill(int(read_line(process)), signal.SIGKILL)
        assert read_line(process) == "WorkerLostError worker_lost local-0 False"


def test_an_abandoned_cluster_reports_nothing():
    source = """
        cluster = oc.launch(1)
        bad = 1 // oc.arange(2)
        oc.ones(1).item()
        cluster.abandon()
        del cluster
    """
    assert output(source) == ""


def test_a_forked_child_does_not_keep_its_dead_parents_worker_alive():
    source = """
        oc.launch(1)
        print(*children())
        if os.fork() == 0:
            sys.stdin.read()
        os._exit(0)
    """
    with started(command(source), stdin=subprocess.PIPE) as process:
        worker = int(read_line(process))
        eventually(lambda: not is_running(worker))
