"""Builds the pinned Vulkan back end as a module that either test host can load. Our patches do not touch it."""

import os
import sys
from pathlib import Path

from harness.shell import Failure, run
from release import conda, llama_build
from release.target import cache


def module() -> Path:
    return cache() / "test/vulkan/bin/libggml-vulkan.so"


def build() -> None:
    tools = conda.vulkan()
    folder = module().parents[1]
    definitions = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_FLAGS_RELEASE": "-O0 -DNDEBUG",
        "CMAKE_PREFIX_PATH": tools,
        "Vulkan_GLSLC_EXECUTABLE": Path(__file__).with_name("glslc"),
        "BUILD_SHARED_LIBS": "ON",
        "GGML_BACKEND_DL": "ON",
        "GGML_NATIVE": "OFF",
        "GGML_VULKAN": "ON",
        "LLAMA_BUILD_COMMON": "OFF",
    }
    flags = [f"-D{name}={value}" for name, value in definitions.items()]
    env = {"REAL_GLSLC": str(tools / "bin/glslc")}
    run("cmake", "-S", llama_build.pinned_source(), "-B", folder, "-G", "Ninja", *flags, extra_env=env)
    run("cmake", "--build", folder, "--parallel", os.cpu_count() or 1, "--target", "ggml-vulkan", extra_env=env)


if __name__ == "__main__":
    try:
        build()
    except Failure as error:
        sys.exit(f"error: {error}")
