"""Tries a Linux wheel as a newcomer has it: in a new environment, with no other program on PATH."""

import sys
import tempfile
from pathlib import Path

from harness.model import Shape, write_model
from harness.server import Server
from harness.shell import Failure, output


def serve_from(wheel: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        programs = home / "venv/bin"
        output(sys.executable, "-m", "venv", programs.parent)
        output(programs / "pip", "install", "--no-index", wheel)
        model = write_model(home / "model.gguf", Shape())
        environment = {"PATH": str(programs), "HOME": str(home)}
        with Server([programs / "expert-arena", "serve", model], environment, home) as server:
            server.complete([5, 6, 7])
            if not server.stats()["l2"]["misses"]:
                raise Failure(f"the wheel's server answered without the cache:\n{server.log}")
