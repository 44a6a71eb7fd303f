"""Tools and libraries from conda-forge."""

import json
import shutil
from pathlib import Path
from typing import Any

from harness.shell import Failure, run

from .target import cache


def environment(name: str, *arguments: str) -> Path:
    prefix = cache() / "tools" / name
    if not any(prefix.glob("conda-meta/*.json")):
        if shutil.which("micromamba") is None:
            raise Failure(f"micromamba is needed, to fetch {name} from conda-forge: see docs/releases.md")
        run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge", *arguments)
    return prefix


def owner(path: Path) -> Any:
    """The record of the package that installed a file, or None if conda did not."""
    for prefix in (folder for folder in path.parents if (folder / "conda-meta").is_dir()):
        for record in sorted(prefix.glob("conda-meta/*.json")):
            package = json.loads(record.read_text(encoding="utf-8"))
            if path.relative_to(prefix).as_posix() in package["files"]:
                return package
    return None


def cuda(is_windows: bool) -> Path:
    packages = ["cuda-version=13.2", "cuda-nvcc-impl", "cuda-cudart-dev", "libcublas-dev", "cuda-nvml-dev"]
    if not is_windows:
        packages.append("cuda-driver-dev")
    return environment("cuda", *packages)


def windows_openssl() -> Path:
    return environment("openssl-win", "--platform", "win-64", "openssl=3") / "Library"
