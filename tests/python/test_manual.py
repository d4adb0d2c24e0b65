"""Every code block of the README and docs/ is run or compiled, or else is counted below."""

import collections
import json
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from manual import BUILD, PAGES, ROOT, UNSHARE, Page, blocks, follow, samples

DRAIN = "opchainctl --worker node1 --credentials cluster/users/admin drain --no-wait"
START = {"opchaind --listen": "start --listen"}

# A page that isn't here has all its blocks run as they are.
SPECIAL = {
    # Shell blocks that are left out build, install or download. tests/usage runs the README's C++.
    "README.md": Page(left_out={"sh": 1, "cpp": 1}),
    "testing.md": Page(left_out={"sh": 2}),
    "faults.md": Page(left_out={"sh": 1}),
    "fuzzing.md": Page(left_out={"sh": 2}),
    # tests/deploy follows this page.
    "deployment.md": Page(left_out={"sh": 15, "console": 1}),
    # See the last test.
    "adding-an-op.md": Page(left_out={"cpp": 8}),
    "python.md": Page(
        before="start_nodes",
        edits={
            "...  #": f"import os; os.system('{DRAIN}')\nwhile not cluster.draining: pass  #",
            "print(asyncio": "assert len(cluster.devices) == 2\nprint(asyncio",
        },
    ),
    "client.md": Page(
        left_out={"sh": 1},
        before="start_nodes",
        edits={
            "// Some steps": f'std::system("{DRAIN}"); while (cluster.draining().empty()); //',
            "answer.get();": "answer.get(); return values[2] != 6 || cluster.devices().size() > 2;",
        },
    ),
    "gpu.md": Page(
        left_out={"sh": 1},
        before='export LD_LIBRARY_PATH="$BUILD/tests/simulator" SIMULATED_GPUS=1',
        edits={"4096": "64", "with oc.launch": "import opchain as oc\nwith oc.launch"},
    ),
    "plugins.md": Page(before="cp examples/plugin.c ."),
    "configuration.md": Page(
        before="""opchaind() { command opchaind --check-config "$@"; }""",
        edits={"$ opchaind": "$ printf 'name: w\\nmemory_limt: 1' >worker.yaml; command opchaind"},
        after="test $(grep -c '^memory_limit: 2 GiB' output) = 3",
    ),
    "credentials.md": Page(edits=START, after="grep '^TLS: *on' output"),
    "security.md": Page(
        edits=START,
        after="""
            opchainctl --worker 127.0.0.1 --token-file token status --check
            chmod 600 sample.yaml && start --listen 127.0.0.1:7480 --named-tokens sample.yaml
        """,
    ),
    # tests/metrics gives its YAML to promtool. Its JSON is a line of a log.
    "monitoring.md": Page(
        left_out={"yaml": 2, "json": 1},
        before="opchainctl credentials create cluster --node node1",
        edits=START,
        after="""
            cd cluster/users/prometheus
            curl --cacert ca.crt --oauth2-bearer "$(<token)" https://node1:9470/metrics >page
            grep -x 'opchain_serving 1' page
        """,
    ),
    "protocol.md": Page(
        edits=START | {"token &": "token"},
        after="""grpcurl -plaintext "$WORKER" grpc.health.v1.Health/Check | grep '"SERVING"'""",
    ),
    "opchainctl.md": Page(
        before="""
            start_nodes
            start
            python -uc 'if True:
                import opchain as oc, signal
                oc.connect(job_name="train")
                oc.save("model.safetensors", {"embedding": oc.eye(3)})
                print("saved")
                signal.pause()' >job &
            await saved job
        """,
        edits={"opchainctl top": "opchainctl top --count 1"},
        after="""python -c 'import numpy as np; assert (np.load("x.npy") == np.eye(3)).all()'""",
    ),
    "examples/gpt2.md": Page(left_out={"sh": 1}),
    "examples/kmeans.md": Page(edits={"2**21": "2**16"}, after="test -s kmeans.npz"),
    "examples/stencil.md": Page(edits={"--steps 1500": "--steps 50"}, after="test -s waves.png"),
    "examples/serve.md": Page(
        before='mkdir -p build/release && ln -s "$BUILD/bin" build/release',
        edits={"scripts/setup demo &&": "#", "bin/train": "bin/train --epochs 1"},
        after="tail -10 output | grep -x 10  # The ten blank images are of one class.",
    ),
    "examples/train.md": Page(
        before="export PYTHONUNBUFFERED=1",
        edits={
            "scripts/setup demo": "",
            "--steps 20000": "--steps 600",
            "sleep 5; kill": "job=$!; await '3 workers' output; kill",
            "sleep 5; opchaind": "await '2 workers' output; opchaind",
        },
        after="wait $job; grep 'test accuracy 8' output",
    ),
}

NEEDS = {
    "gpu.md": BUILD / "tests/simulator/libcuda.so.1",
    "protocol.md": Path(shutil.which("grpcurl") or ROOT / "build/tools/bin/grpcurl"),
    "examples/serve.md": BUILD / "bin/serve",
}


@pytest.fixture(scope="module")
def prefix():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cmake", "--install", BUILD, "--prefix", folder], check=True)
        yield folder


@pytest.mark.parametrize("name", sorted({*SPECIAL, *filter(blocks, PAGES)}))
def test_the_samples_of_a_page_work(name, prefix):
    page = SPECIAL.get(name, Page())
    if not (texts := samples(name, page)):
        return
    if not NEEDS.get(name, ROOT).exists():
        pytest.skip(f"there is no {NEEDS[name]}")
    if subprocess.run([*UNSHARE, "ip", "link"], check=False).returncode != 0:
        pytest.skip("it needs `ip`, and permission to make namespaces")
    # pytest's own folders have paths that are too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        follow(texts, page, Path(folder), prefix)


# For each block of adding-an-op.md, its file and the line that it goes before.
PLACES = [
    ("core/ops/registry.cc", '    math("log1p"'),
    ("daemon/compiler/emitters.cc", "struct Emitter {"),
    ("daemon/compiler/emitters.cc", '    {"add"'),
    ("client/include/opchain/pointwise.h", "Tensor positive("),
    ("client/src/ops/pointwise.cc", "Tensor add("),
    ("client/include/opchain/neural.h", "}  // namespace opchain"),
    ("client/src/ops/neural.cc", "Tensor softmax("),
    ("client/python/src/math.cc", '  define(module, "softmax"'),
]


def compiler_for(file):
    """The build's command for that file or its batch, without the input and the output."""
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = entry["file"]
        if f"/{file}" in (Path(source).read_text() if "/Unity/" in source else source):
            return tuple(shlex.split(re.sub(r" -o .*", "", entry["command"])))
    raise LookupError(f"the build doesn't compile {file}")


def test_the_ops_that_the_manual_adds_compile_in_place(tmp_path):
    files = {file: (ROOT / file).read_text() for file, _ in PLACES}
    for (file, line), block in zip(PLACES, blocks("adding-an-op.md")["cpp"], strict=True):
        assert f"`{file}`" in PAGES["adding-an-op.md"].read_text()
        assert files[file].count(f"\n{line}") == 1
        files[file] = files[file].replace(f"\n{line}", f"\n{block}{line}")
    for file, text in files.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)
    batches = collections.defaultdict(str)
    for file in (file for file in files if file.endswith(".cc")):
        batches[compiler_for(file)] += f'#include "{file}"\n'
    for (compiler, *flags), source in batches.items():
        command = [compiler, "-Iclient/include", *flags, "-fsyntax-only", "-xc++", "-"]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
