"""NVIDIA's run-time libraries for Windows, from NVIDIA's own wheels."""

import importlib.metadata
import shutil
import sys
from pathlib import Path

from harness.shell import run

from .target import cache

# Those of CUDA 13.3.1.
WHEELS = ("nvidia-cuda-runtime==13.3.29", "nvidia-cublas==13.6.0.2")


def folder() -> Path:
    return cache() / "tools/nvidia-win"


def libraries() -> dict[str, Path]:
    """By their names in lower case. They are fetched again when the pins change, or when that was cut short."""
    made_from = folder() / "made-from.txt"
    wanted = " ".join(WHEELS)
    if not made_from.exists() or made_from.read_text(encoding="utf-8") != wanted:
        shutil.rmtree(folder(), ignore_errors=True)
        for_windows = ["--platform", "win_amd64", "--only-binary", ":all:", "--no-deps"]
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", folder(), *for_windows, *WHEELS)
        made_from.write_text(wanted, encoding="utf-8")
    return {path.name.lower(): path for path in folder().rglob("*.dll")}


def owner(path: Path) -> importlib.metadata.Distribution | None:
    """The wheel that a file came from, or None if pip did not install it."""
    for wheel in importlib.metadata.distributions(path=[str(above) for above in path.parents]):
        if any(wheel.locate_file(file) == path for file in wheel.files or ()):
            return wheel
    return None
