"""Running Windows programs on Linux."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.shell import ROOT, Failure, output

from .target import cache


def environment() -> dict[str, str]:
    """For a prefix of our own, which is made on first use."""
    prefix = cache() / "tools/wine"
    env = {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "LC_ALL": "C.UTF-8",
        "PATH": "/usr/bin:/bin",
        "HOME": str(prefix),
    }
    env["WINEDLLOVERRIDES"] = "mscoree,mshtml="
    shim = prefix / "drive_c/windows/system32/bcryptprimitives.dll"
    if not shim.exists():
        prefix.mkdir(parents=True, exist_ok=True)
        output("wine", "wineboot", "--init", env=env)
    if not shim.exists():
        output(
            "x86_64-w64-mingw32-gcc-posix",
            "-Wall",
            "-Werror",
            "-shared",
            ROOT / "ci/release/process_prng.c",
            "-o",
            shim,
        )
    return env


@contextlib.contextmanager
def display() -> Iterator[dict[str, str]]:
    """Wine reaches Vulkan only through X11. Yields the variable that names a virtual display."""
    # A Wine server that started with no display stays without one, so let it end.
    output("wineserver", "--wait", env=environment())
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as server:
        try:
            number = server.stdout.readline().strip() if server.stdout else ""
            if not number:
                raise Failure("Xvfb did not start")
            yield {"DISPLAY": f":{number}"}
        finally:
            server.terminate()


def path(file: Path) -> str:
    return "Z:" + str(file).replace("/", "\\")
