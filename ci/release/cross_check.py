"""From Linux: runs the Rust tests under Wine and for aarch64, loads the plug-in under Wine, and type-checks for macOS."""

import shutil
import sys
from pathlib import Path

from harness.shell import ROOT, Failure, output, run, say

from . import llama_build, rust, wine
from .target import Target, cache

WINDOWS = Target("windows-cpu")


def build_ggml_host() -> Path:
    """Stock ggml alone, which takes minutes where llama.cpp takes half an hour."""
    work = cache() / "packages/windows-ggml"
    run(rust.maintain(), "write-source", work)
    source = llama_build.pinned_source()
    definitions = llama_build.mingw_definitions() | {"BUILD_SHARED_LIBS": "ON", "GGML_NATIVE": "OFF"}
    flags = [f"-D{name}={value}" for name, value in definitions.items()]
    run("cmake", "-S", source, "-B", work / "build", "-G", "Ninja", "-DLLAMA_BUILD_COMMON=OFF", *flags)
    run("cmake", "--build", work / "build", "--target", "ggml")
    host = work / "build/bin/host.exe"
    libraries = [host.with_name(name) for name in ("ggml.dll", "ggml-base.dll")]
    includes = f"-I{source / 'ggml/include'}"
    run(
        definitions["CMAKE_C_COMPILER"],
        "-Wall",
        "-Werror",
        includes,
        ROOT / "ci/release/ggml_host.c",
        *libraries,
        "-o",
        host,
    )
    for name in ("libstdc++-6.dll", "libgcc_s_seh-1.dll", "libwinpthread-1.dll"):
        shutil.copy(llama_build.find_compilers_library(WINDOWS, name) or name, host.parent)
    return host


def load_plugin() -> None:
    """`run` starts a host only once the self-test has passed in it, which computes from a cached model."""
    folder = cache() / "packages/windows-ggml/mes téléchargements 下载"
    folder.mkdir(parents=True, exist_ok=True)
    built = rust.build(WINDOWS)
    for name in ("expert-arena.exe", "expert_arena.dll"):
        shutil.copy(built / name, folder)
    printed = output("wine", folder / "expert-arena.exe", "run", wine.path(build_ggml_host()), env=wine.environment())
    if "device ExpertArena" not in printed:
        raise Failure(f"the plug-in did not load under Wine:\n{printed}")
    say("The plug-in passed its self-test under Wine")


if __name__ == "__main__":
    try:
        rust.cargo("aarch64-apple-darwin", "check", "--lib", "--no-default-features")
        load_plugin()
        rust.cargo(WINDOWS.triple, "test", "--lib", "--bins", "--test", "allocation")
        rust.cargo("aarch64-unknown-linux-gnu", "test", "--lib", "--no-default-features")
    except Failure as error:
        sys.exit(f"error: {error}")
