"""Running Windows programs on Linux."""

from pathlib import Path

from harness.shell import ROOT, output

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


def path(file: Path) -> str:
    return "Z:" + str(file).replace("/", "\\")
