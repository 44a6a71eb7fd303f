"""The C libraries in this folder, built for a test."""

import subprocess
from pathlib import Path

from places import HOST, ROOT


def shared_library(name, target, *flags):
    warnings = ["-Wall", "-Wextra", "-Werror"]
    command = ["cc", "-O2", *warnings, "-shared", "-fPIC", Path(__file__).with_name(name), "-o", target]
    subprocess.run([*command, *flags], check=True)
    return target


def preloadable(name, folder):
    """The value for LD_PRELOAD."""
    return str(shared_library(name, Path(folder, name).with_suffix(".so")))


def cuda_host(source, folder):
    """A program that calls the library, linked to the stand-in driver."""
    shared_library("stand_in_cuda.c", folder / "libcuda.so")
    includes = [f"-I{ROOT / part}" for part in ("include", "src/host", "tests/support")]
    # Under a sanitizer, the library's run time comes by LD_PRELOAD.
    libraries = [f"-L{folder}", f"-L{HOST}", "-lcuda", "-lexpert_arena", "-Wl,--allow-shlib-undefined"]
    compiler = ["cc", "-O2", "-Wall", "-Wextra", "-Werror", *includes]
    subprocess.run([*compiler, source, "-o", folder / "host", *libraries], check=True)
    return folder / "host"


def stand_in_driver_variables(folder, seed=1, pin_bytes=1 << 40):
    return {"LD_LIBRARY_PATH": f"{folder}:{HOST}", "CUDA_SEED": str(seed), "CUDA_PIN_BYTES": str(pin_bytes)}
