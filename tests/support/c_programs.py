"""The C libraries in this folder, built for a test."""

import subprocess
from pathlib import Path


def shared_library(name, target, *flags):
    warnings = ["-Wall", "-Wextra", "-Werror"]
    command = ["cc", "-O2", *warnings, "-shared", "-fPIC", Path(__file__).with_name(name), "-o", target]
    subprocess.run([*command, *flags], check=True)
    return target


def preloadable(name, folder):
    """The value for LD_PRELOAD."""
    return str(shared_library(name, Path(folder, name).with_suffix(".so")))
