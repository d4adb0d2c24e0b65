"""Replays the Dockerfile, and runs in its image what the compose and Kubernetes files would.

usage: containers.py BARE_ROOT cpu|cuda

bare_root.sh calls it. A container here is a process in the image's files, with its user, its
variables and mounts, and a network and process namespace of its own.
"""

import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from image import REPOSITORY, Builder, Image, mounted, run

REPLICAS = 3
CLONE_NEWNET = 0x40000000


def eventually(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@dataclass
class Container:
    image: Image
    root: Path
    process: subprocess.Popen[bytes]
    pid: int

    def exec(self, *command: str) -> int:
        enter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--mount"]
        return subprocess.run(enter + self.image.command(self.root, list(command))).returncode

    def healthy(self) -> bool:
        return self.exec("sh", "-c", self.image.health_check) == 0

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGTERM)
        assert self.process.wait(30) == 0


@contextmanager
def container(
    image: Image, number: int, command: list[str], mounts: dict[str, Path | None]
) -> Iterator[Container]:
    """Has a read-only root. A mount without a source is an empty folder that it may write to."""
    with ExitStack() as stack:
        root = stack.enter_context(image.root())
        # What the cluster's DNS would say.
        (root / "etc/hosts").write_text(
            "".join(f"192.0.2.{n + 1} opchain\n" for n in range(REPLICAS))
        )
        for path, source in mounts.items():
            how = ("--bind", "-o", "ro", source) if source else ("-t", "tmpfs", "tmpfs")
            stack.enter_context(mounted(root / path.lstrip("/"), *how))
        run("mount", "-o", "remount,bind,ro", root)

        isolate = ["unshare", "--net", "--pid", "--kill-child", f"--mount-proc={root}/proc"]
        process = subprocess.Popen(isolate + image.command(root, command))
        stack.callback(process.kill)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        eventually(lambda: children.read_text() != "")
        pid = int(children.read_text())
        run(*f"ip link add port{pid} master switch up type veth peer name eth0 netns {pid}".split())
        for step in (
            "link set lo up",
            "link set eth0 up",
            f"address add 192.0.2.{number}/24 dev eth0",
        ):
            run("nsenter", f"--target={pid}", "--net", "ip", *step.split())
        yield Container(image, root, process, pid)


def check_flags_alone(image: Image, credentials: Path) -> None:
    flags = shlex.split("--listen 0.0.0.0:7470 --token-file /run/secrets/token --trusted-network")
    mounts = {"/run/secrets": credentials / "users/client"}
    with container(image, 1, image.entrypoint + flags, mounts) as worker:
        eventually(worker.healthy)
        worker.stop()
    with container(image, 1, ["sleep", "infinity"], {}) as nothing:
        assert not nothing.healthy()


def start_service(
    stack: ExitStack,
    image: Image,
    service: dict,
    number: int,
    credentials: Path,
    command: list[str],
) -> Container:
    mounts: dict[str, Path | None] = {path.split(":")[0]: None for path in service.get("tmpfs", [])}
    for volume in service["volumes"]:
        source, target, _ = volume.split(":")
        mounts[target] = Path(source.replace("/srv/opchain", str(credentials)))
    image = replace(image, env=image.env | service["environment"])
    return stack.enter_context(container(image, number, command, mounts))


def train(image: Image, credentials: Path) -> None:
    service = load("compose.yaml")[0]["services"]["train"]
    with ExitStack() as stack:
        client = start_service(stack, image, service, 100, credentials, ["sleep", "infinity"])
        assert client.exec(*service["entrypoint"], "--epochs", "1") == 0


def check_compose(image: Image, credentials: Path) -> None:
    service = load("compose.yaml")[0]["services"]["opchain"]
    with ExitStack() as stack:
        workers = [
            start_service(stack, image, service, n + 1, credentials, image.entrypoint)
            for n in range(REPLICAS)
        ]
        for worker in workers:
            eventually(worker.healthy)
        train(image, credentials)
        for worker in workers:
            worker.stop()


def check_kubernetes(image: Image, credentials: Path) -> None:
    pod = load("kubernetes.yaml")[1]["spec"]["template"]["spec"]
    (spec,) = pod["containers"]
    # As the kubelet lays out a Secret: root's files, which the pod's group may read, behind links.
    secret = credentials / "secret"
    shutil.copytree(credentials / "nodes/opchain", secret / "..data")
    (secret / "..data").chmod(0o755)
    for file in (secret / "..data").iterdir():
        os.chown(file, 0, pod["securityContext"]["fsGroup"])
        file.chmod(pod["volumes"][0]["secret"]["defaultMode"])
        (secret / file.name).symlink_to(file.relative_to(secret))
    sources = {volume["name"]: secret if "secret" in volume else None for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: sources[mount["name"]] for mount in spec["volumeMounts"]}

    def passes(worker: Container, hook: dict) -> bool:
        return worker.exec(*hook["exec"]["command"]) == 0

    with ExitStack() as stack:
        workers = []
        for n in range(REPLICAS):
            env = {entry["name"]: entry.get("value", f"opchain-{n}") for entry in spec["env"]}
            named = replace(image, env=image.env | env)
            workers.append(stack.enter_context(container(named, n + 1, image.entrypoint, mounts)))
            eventually(lambda: passes(workers[-1], spec["startupProbe"]))
        train(image, credentials)
        for worker in workers:
            assert worker.exec("sh", "-c", "kill -HUP 1") == 0
            assert passes(worker, spec["readinessProbe"])
            assert passes(worker, spec["lifecycle"]["preStop"])
            assert not passes(worker, spec["readinessProbe"])
            assert passes(worker, spec["livenessProbe"])
            worker.stop()


def check_cuda(image: Image, credentials: Path) -> None:
    """Without a GPU, all that shows is that the worker has the CUDA device and its libraries."""
    with container(image, 1, ["sleep", "infinity"], {"/run/opchain": None}) as box:
        assert box.exec("sh", "-c", "timeout 20 opchaind 2>&1 | grep 'gpus: .*libcuda.so.1'") == 0
        for library in ("libcublasLt.so.13", "libnccl.so.2"):
            loads = f'test -z "$(LD_PRELOAD={library} /bin/true 2>&1)"'
            assert box.exec("sh", "-c", loads) == 0


def load(name: str) -> list[dict]:
    return list(yaml.safe_load_all((REPOSITORY / "deploy" / name).read_text()))


def main(bare: str, variant: str) -> None:
    image = Builder(Path(bare), {"VARIANT": variant}).build()
    # The build needed the machine's network, which nothing from here on may touch.
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit("containers.py: there is no network namespace to be had")
    run("ip", "link", "add", "switch", "up", "type", "bridge")
    with tempfile.TemporaryDirectory() as scratch, image.root() as root:
        create = shlex.split("opchainctl credentials create /tmp/made --node opchain")
        run(*image.command(root, create))
        credentials = Path(scratch, "credentials")
        run("cp", "-a", root / "tmp/made", credentials)
        checks = (
            [check_cuda]
            if variant == "cuda"
            else [check_flags_alone, check_compose, check_kubernetes]
        )
        for check in checks:
            print(f"== {check.__name__}", flush=True)
            check(image, credentials)


if __name__ == "__main__":
    main(*sys.argv[1:])
