"""Follows the Dockerfile without a Docker engine, on a bare root in the place of debian:12-slim.

A stage is a layer of an overlay, and is kept under a hash of what it was made from. Only the
instructions that the Dockerfile uses are known. It needs root, and a private mount namespace.
"""

import copy
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

REPOSITORY = Path(__file__).resolve().parents[2]
# With these and CCACHE_DIR, the build finds what the caller has compiled already.
PASSED_ON = ("CMAKE_BUILD_PARALLEL_LEVEL", "CMAKE_COMPILE_WARNING_AS_ERROR", "LANG")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def mounted(target: Path, *arguments: str | Path) -> Iterator[Path]:
    target.mkdir(parents=True, exist_ok=True)
    run("mount", *arguments, target)
    try:
        yield target
    finally:
        run("umount", "--lazy", target)


@dataclass
class Image:
    layers: list[Path]
    env: dict[str, str] = field(default_factory=lambda: {"PATH": PATH})
    workdir: str = "/"
    user: str = "0:0"
    entrypoint: list[str] = field(default_factory=list)
    health_check: str = ""

    @contextmanager
    def root(self, changes: Path | None = None) -> Iterator[Path]:
        """The image's files. What is written goes to `changes`, or else is dropped."""
        with (
            tempfile.TemporaryDirectory(dir=self.layers[0].parent) as scratch,
            ExitStack() as stack,
        ):
            upper, work = changes or Path(scratch, "upper"), Path(scratch, "work")
            upper.mkdir(exist_ok=True)
            work.mkdir()
            lower = ":".join(map(str, reversed(self.layers)))
            options = f"lowerdir={lower},upperdir={upper},workdir={work}"
            root = stack.enter_context(
                mounted(Path(scratch, "root"), "-t", "overlay", "-o", options, "overlay")
            )
            stack.enter_context(mounted(root / "proc", "-t", "proc", "proc"))
            yield root

    def command(self, root: Path, arguments: list[str]) -> list[str]:
        variables = [f"{name}={value}" for name, value in self.env.items()]
        enter = ["chroot", f"--userspec={self.user}", "--groups=", str(root)]
        return [*enter, "/usr/bin/env", "-i", "-C", self.workdir, *variables, *arguments]


class Builder:
    def __init__(self, bare: Path, arguments: dict[str, str]) -> None:
        self.folder = bare.parent
        self.images = {"debian:12-slim": Image([bare])}
        # All that is taken from that image is the program, for which this machine's stands in.
        tools = self.folder / "micromamba/usr/bin"
        tools.mkdir(parents=True, exist_ok=True)
        shutil.copy(shutil.which("micromamba") or "micromamba", tools)
        self.images["mambaorg/micromamba:2"] = Image([bare, tools.parents[1]])
        self.stages: dict[str, tuple[str, list[tuple[str, str]]]] = {}
        text = re.sub(r"(?m)^\s*#.*\n", "", (REPOSITORY / "Dockerfile").read_text())
        steps: list[tuple[str, str]] = []
        for line in filter(None, text.replace("\\\n", "").splitlines()):
            keyword, rest = line.split(maxsplit=1)
            if keyword == "ARG" and not self.stages:
                arguments = dict([rest.split("=", 1)]) | arguments
            elif keyword == "FROM":
                base, _, name = Template(rest).substitute(arguments).partition(" AS ")
                self.stages[name] = (base, steps := [])
            else:
                steps.append((keyword, rest))

    def build(self, stage: str = "") -> Image:
        """The last stage has no name."""
        if stage in self.images:
            return self.images[stage]
        base, steps = self.stages[stage]
        image = copy.deepcopy(self.build(base))
        layer = self.folder / f"{stage or 'image'}-{self.fingerprint(image, steps)}"
        with ExitStack() as stack:
            root, partial = None, layer.with_suffix(".partial")
            if not layer.exists():
                shutil.rmtree(partial, ignore_errors=True)
                root = stack.enter_context(image.root(partial))
            for keyword, rest in steps:
                print(f"[{stage or 'image'}] {keyword} {' '.join(rest.split())}", flush=True)
                self.follow(image, root, keyword, rest)
        if root:
            partial.rename(layer)
        image.layers.append(layer)
        self.images[stage] = image
        return image

    def fingerprint(self, base: Image, steps: list[tuple[str, str]]) -> str:
        digest = hashlib.sha256(repr((base, steps)).encode())
        for keyword, rest in steps:
            if source := re.match(r"--(?:mount=)?from=([\w/:-]+)", rest):
                digest.update(repr(self.build(source[1])).encode())
            elif keyword == "COPY":
                digest.update(archive(rest.split()[:-1]))
        return digest.hexdigest()[:12]

    def follow(self, image: Image, root: Path | None, keyword: str, rest: str) -> None:
        """`root` is None if the stage's files are there already."""
        match keyword:
            case "RUN" | "COPY" if not root:
                pass
            case "RUN":
                self.execute(image, root, rest)
            case "COPY":
                self.copy(image, root, rest.split())
            case "WORKDIR":
                image.workdir = rest
                if root:
                    (root / rest.lstrip("/")).mkdir(parents=True, exist_ok=True)
            case "ENV":
                pairs = shlex.split(Template(rest).substitute(image.env))
                image.env |= dict(pair.split("=", 1) for pair in pairs)
            case "USER":
                image.user = rest
            case "ENTRYPOINT":
                image.entrypoint = json.loads(rest)
            case "HEALTHCHECK":
                image.health_check = rest.partition(" CMD ")[2]
            case "EXPOSE":
                pass
            case _:
                raise ValueError(f"Dockerfile: {keyword} can't be replayed")

    def execute(self, image: Image, root: Path, script: str) -> None:
        with ExitStack() as stack:
            if mount := re.match(r"--mount=from=(\S+),source=/(\S+),target=/(\S+)", script):
                source = stack.enter_context(self.build(mount[1]).root()) / mount[2]
                stack.callback((root / mount[3]).rmdir)
                stack.enter_context(mounted(root / mount[3], "--bind", "-o", "ro", source))
                script = script[mount.end() :]
            if cache := os.environ.get("CCACHE_DIR"):
                stack.enter_context(mounted(root / "root/.cache/ccache", "--bind", cache))
            variables = [f"{name}={os.environ[name]}" for name in PASSED_ON if name in os.environ]
            command = image.command(root, ["HOME=/root", *variables, "/bin/sh", "-c", script])
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL)

    def copy(self, image: Image, root: Path, words: list[str]) -> None:
        *sources, destination = words
        target = root / Path(image.workdir, destination).relative_to("/")
        target.mkdir(parents=True, exist_ok=True)
        if sources[0].startswith("--from="):
            with self.build(sources[0].removeprefix("--from=")).root() as other:
                run("cp", "-a", *(other / path.lstrip("/") for path in sources[1:]), target)
        else:
            subprocess.run(["tar", "-xmC", target], input=archive(sources), check=True)


def archive(sources: list[str]) -> bytes:
    """What COPY takes from the repository: each file by its base name, or all of `.`."""
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    command = ["tar", "-c", "--sort=name", "--mtime=@0", "--owner=0", "--group=0"]
    command += [f"--exclude={line[3:] if line[:3] == '**/' else './' + line}" for line in lines]
    for source in map(Path, sources):
        command += ["-C", str(REPOSITORY / source.parent), source.name or "."]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
