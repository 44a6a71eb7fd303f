"""Tools and libraries from conda-forge."""

import json
import shutil
from pathlib import Path
from typing import Any

from harness.shell import Failure, run

from .target import cache


def environment(name: str, *arguments: str) -> Path:
    """Made again when its pins change, or when making it was cut short."""
    prefix = cache() / "tools" / name
    made_from = prefix / "made-from.txt"
    wanted = " ".join(arguments)
    if made_from.exists() and made_from.read_text(encoding="utf-8") == wanted:
        return prefix
    if shutil.which("micromamba") is None:
        raise Failure(f"micromamba is needed, to fetch {name} from conda-forge: see docs/internals/releases.md")
    shutil.rmtree(prefix, ignore_errors=True)
    run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge", *arguments)
    made_from.write_text(wanted, encoding="utf-8")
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
    # 13.2's first two releases miscompile IQ types for RTX 50 cards.
    packages = ["cuda-version=13.3", "cuda-nvcc-impl", "cuda-cudart-dev", "libcublas-dev", "cuda-nvml-dev"]
    if not is_windows:
        packages.append("cuda-driver-dev")
    return environment("cuda-13.3", *packages)


def vulkan() -> Path:
    """What builds ggml's Vulkan back end."""
    # A newer glslang emits capabilities that the optimiser rejects, as the headers hold spirv-tools back.
    compiler = ["shaderc=2025.5", "glslang=16.2"]
    return environment("vulkan-sdk", *compiler, "libvulkan-headers", "libvulkan-loader", "spirv-headers")


def lavapipe() -> dict[str, str]:
    """The variables that give a program Mesa's Vulkan driver for CPUs, and the validation layer if it asks for that."""
    prefix = environment("lavapipe", "mesa-lavapipe", "vulkan-validation-layers")
    return {
        "VK_DRIVER_FILES": str(prefix / "share/vulkan/icd.d/lvp_icd.x86_64.json"),
        "VK_ADD_LAYER_PATH": str(prefix / "share/vulkan/explicit_layer.d"),
        # ggml passes over a device that is a CPU, unless it is named.
        "GGML_VK_VISIBLE_DEVICES": "0",
    }


def windows_openssl() -> Path:
    return environment("openssl-win", "--platform", "win-64", "openssl=3") / "Library"
