"""Finds the code blocks of the manual, and makes one shell script of those on a page."""

import dataclasses
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

from conftest import PROGRAMS

ROOT = Path(__file__).parents[2]
BUILD = PROGRAMS.parents[2]
PAGES = {
    str(path.relative_to(ROOT)).removeprefix("docs/"): path
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
# Variables that would lead a sample to another host.
NOT_INHERITED = r"OPCHAIN_|(?i:.*_proxy)"

MAIN = "#include <opchain/opchain.h>\nnamespace oc = opchain;\nint main() {\n%s}\n"
BUILD_IT = "cmake -B build -G Ninja -DCMAKE_CXX_SCAN_FOR_MODULES=OFF\ncmake --build build\n"


@dataclasses.dataclass
class Page:
    """What a page takes for granted, and how else to tell that it worked."""

    # Shell commands around the page's. `after` finds what the page has printed in `output`.
    before: str = ""
    after: str = ""
    # Replacements in the page's blocks, each of which must apply.
    edits: dict[str, str] = dataclasses.field(default_factory=dict)
    # For each language that isn't run here, how many blocks it has.
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)


def blocks(name):
    """The page's blocks for each language, in order. A block with none is only an illustration."""
    found = {}
    fenced = re.finditer(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", PAGES[name].read_text(), re.M)
    for block in fenced:
        if block[2]:
            found.setdefault(block[2], []).append(textwrap.dedent(block[3]))
    return found


def samples(name, page):
    """One text for each language that is to be run."""
    found = blocks(name)
    for language, count in page.left_out.items():
        assert len(found.pop(language, [])) == count, f"a {language} block has come or gone"
    texts = {language: "\n".join(each) for language, each in found.items()}
    for old, new in page.edits.items():
        assert any(old in text for text in texts.values()), f"the page no longer has {old!r}"
        texts = {language: text.replace(old, new) for language, text in texts.items()}
    return texts


def script(texts, page, folder):
    """Writes the files that the samples stand for. Gives their commands, and what those print."""
    commands, printed = "", []
    for language, text in texts.items():
        match language:
            case "sh" | "bash":
                commands += text
            case "console":
                for command, answer in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
                    commands += f"{command} 2>&1 || true\n"
                    printed.append(answer)
            case "python":
                (folder / "sample.py").write_text(text)
                commands += "python sample.py\n"
            case "pycon":
                (folder / "sample.txt").write_text(text)
                commands += "python -m doctest -o ELLIPSIS sample.txt\n"
            case "cmake":
                (folder / "CMakeLists.txt").write_text(text)
                commands += "" if "cpp" in texts else BUILD_IT
            case "cpp":
                (folder / "my_job.cc").write_text(text if "int main" in text else MAIN % text)
                (folder / "CMakeLists.txt").write_text(blocks("client.md")["cmake"][0])
                commands += BUILD_IT + "build/my_job\n"
            case "text" | "json":
                printed.append(text)
            case _:
                assert f"sample.{language}" in page.after, f"nothing checks the {language} block"
                (folder / f"sample.{language}").write_text(text)
    return commands, printed


def follow(texts, page, folder, prefix):
    """Runs a page's samples in `folder`, with the package that is installed in `prefix`."""
    commands, printed = script(texts, page, folder)
    sandbox = shlex.quote(str(Path(__file__).with_name("sandbox.sh")))
    lines = [f"source {sandbox}", page.before, "{", commands, "} >output", page.after]
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "output").touch()

    path = [PROGRAMS, Path(sys.executable).parent, ROOT / "build/tools/bin", os.environ["PATH"]]
    settings = {"PATH": ":".join(map(str, path)), "TMPDIR": folder, "BUILD": BUILD}
    settings |= {"CMAKE_PREFIX_PATH": prefix, "PYTHONPATH": BUILD / "python"}
    inherited = {key: os.environ[key] for key in os.environ if not re.match(NOT_INHERITED, key)}
    command = [*UNSHARE, "bash", "-xc", "\n".join(lines)]
    done = subprocess.run(command, cwd=folder, env=inherited | settings, timeout=240, check=False)
    output = (folder / "output").read_text()
    assert done.returncode == 0, output
    for text in printed:
        assert text in output
