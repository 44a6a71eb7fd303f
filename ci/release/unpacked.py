"""A release as a user has it: unpacked somewhere awkward, with nothing of the build in reach."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.model import Shape, write_model
from harness.server import Server
from harness.shell import Word, attempt

from . import wine
from .target import Target

CACHE_FLAGS = ("--expert-cache", "--expert-cache-l2-mib", "5", "--no-expert-cache-warm")


@dataclass
class Release:
    target: Target
    folder: Path
    model: Path
    # Where a stand-in for the NVIDIA driver lies, on a machine that has none.
    driver_stubs: Path | None = None
    cpu_dispatch: dict[str, str] = field(default_factory=dict)
    run_limit_s: float = 120
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    def path(self, file: Path) -> str:
        return wine.path(file) if self.target.is_windows else str(file)

    def environment(self) -> dict[str, str]:
        if self.target.is_windows:
            return self.variables | wine.environment()
        kept = {name: os.environ[name] for name in ("GOMP_SPINCOUNT",) if name in os.environ}
        return self.variables | kept | {"PATH": os.defpath, "HOME": str(self.model.parent)}

    def command(self, program: str) -> list[Word]:
        path = self.bin / self.target.program(program)
        return ["wine", path] if self.target.is_windows else [path]

    def run(self, program: str, *arguments: Word, **variables: str) -> tuple[int, str]:
        env = self.environment() | variables
        return attempt(*self.command(program), *arguments, env=env, cwd=self.model.parent, limit_s=self.run_limit_s)

    def serve(self, *flags: Word, under: tuple[str, ...] = (), as_plugin: bool = False) -> Server:
        common: list[Word] = ["-m", self.path(self.model), "--no-repack", "-c", 2304, "-np", 1, "-t", 2, "-dev", "none"]
        program = self.command("llama-server")
        if as_plugin:
            program = [*self.command("expert-arena"), "run", self.path(self.bin / self.target.program("llama-server"))]
        return Server([*under, *program, *common, *flags], self.environment(), self.model.parent)


@contextlib.contextmanager
def unpack(target: Target, archive: Path) -> Iterator[Release]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        place = Path(scratch, "mes téléchargements 下载")
        models = Path(scratch, "mes modèles 模型")
        models.mkdir()
        shutil.unpack_archive(archive, place)
        (folder,) = place.iterdir()
        yield Release(target, folder, write_model(models / "petit modèle.gguf", Shape()))
