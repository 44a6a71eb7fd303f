"""The kinds of archive, and where their builds are kept."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

NAMES = ("linux-cpu", "linux-cuda", "linux-vulkan", "windows-cpu", "windows-cuda", "windows-vulkan")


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
    def is_msvc(self) -> bool:
        return self.name == "windows-cuda"

    @property
    def is_mingw(self) -> bool:
        return self.is_windows and not self.is_msvc

    @property
    def triple(self) -> str:
        if self.is_msvc:
            return "x86_64-pc-windows-msvc"
        if self.is_mingw:
            return "x86_64-pc-windows-gnu"
        return "x86_64-unknown-linux-gnu"

    @property
    def needs_wine(self) -> bool:
        return self.is_windows and sys.platform != "win32"

    @property
    def work(self) -> Path:
        return cache() / "packages" / self.name

    def program(self, name: str) -> str:
        return name + ".exe" if self.is_windows else name

    def library(self, name: str) -> str:
        return f"{name}.dll" if self.is_windows else f"lib{name}.so"
