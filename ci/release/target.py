"""The kinds of archive, and where their builds are kept."""

import json
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.shell import ROOT

NAMES = ("linux-cpu", "linux-cuda", "linux-vulkan", "windows-cpu", "windows-cuda", "windows-vulkan")
# Turing and later. The PTX entries also serve GPUs that are not listed.
CUDA_ARCHITECTURES = "75-virtual;80-virtual;86-real;89-real;90-virtual;120a-real"


def cuda_architectures(usual: str = CUDA_ARCHITECTURES) -> str:
    return os.environ.get("CUDAARCHS") or usual


def pin() -> Any:
    return json.loads((ROOT / "vendor/pin.json").read_text(encoding="utf-8"))


def crate() -> Any:
    return tomllib.loads((ROOT / "Cargo.toml").read_text(encoding="utf-8"))["package"]


def builder() -> str:
    workflow = os.environ.get("GITHUB_WORKFLOW_REF")
    return f"{os.environ['GITHUB_SERVER_URL']}/{workflow}" if workflow else "urn:expert-arena:builder:local"


def cache() -> Path:
    return Path(os.environ["EXPERT_ARENA_CACHE"]).resolve()


@dataclass(frozen=True)
class Target:
    name: str

    @property
    def is_windows(self) -> bool:
        return self.name.startswith("windows")

    @property
    def has_cuda(self) -> bool:
        return self.name.endswith("cuda")

    @property
    def has_vulkan(self) -> bool:
        return self.name.endswith("vulkan")

    @property
    def compiles_cuda(self) -> bool:
        """On Windows that takes MSVC, so the back end is built apart."""
        return self.has_cuda and not self.is_windows

    @property
    def triple(self) -> str:
        return "x86_64-pc-windows-gnu" if self.is_windows else "x86_64-unknown-linux-gnu"

    @property
    def work(self) -> Path:
        return cache() / "packages" / self.name

    def program(self, name: str) -> str:
        return name + ".exe" if self.is_windows else name

    def library(self, name: str) -> str:
        return f"{name}.dll" if self.is_windows else f"lib{name}.so"
