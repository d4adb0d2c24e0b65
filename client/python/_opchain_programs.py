"""The commands that the wheel puts on the PATH. They start without importing the package."""

import os
import sys
from typing import NoReturn


def run(name: str) -> NoReturn:
    program = os.path.join(os.path.dirname(__file__), "opchain", "bin", name)
    os.execv(program, [name, *sys.argv[1:]])


def opchaind() -> NoReturn:
    run("opchaind")


def opchainctl() -> NoReturn:
    run("opchainctl")
