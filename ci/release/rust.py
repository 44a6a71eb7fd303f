"""Building the library and the command for a target."""

import os
import shutil
from pathlib import Path

from harness.shell import ROOT, attempt, output, run

from . import conda, wine
from .target import Target, cache


def version() -> str:
    return output("rustc", "--version").strip()


def sysroot() -> Path:
    return Path(output("rustc", "--print", "sysroot").strip())


def toolchain_that_builds_std() -> tuple[list[str], dict[str, str]]:
    """The cargo command, and its variables, that build the standard library from source."""
    if (sysroot() / "lib/rustlib/src").is_dir():
        return ["cargo", "-Zbuild-std"], {"RUSTC_BOOTSTRAP": "1"}
    number = version().split()[1]
    copy = cache() / "tools" / f"rust-{number}"
    # The sources must lie in the toolchain, and the user's own is left alone.
    if not (copy / "lib/rustlib/src").exists():
        sources = conda.environment(f"rust-src-{number}", "--no-deps", f"rust-src={number}")
        shutil.copytree(sysroot(), copy, ignore=shutil.ignore_patterns("share", "src"), dirs_exist_ok=True)
        (copy / "lib/rustlib/src").symlink_to(sources / "lib/rustlib/src")
    return [str(copy / "bin/cargo"), "-Zbuild-std"], {"RUSTC_BOOTSTRAP": "1", "RUSTC": str(copy / "bin/rustc")}


def toolchain(triple: str) -> tuple[list[str], dict[str, str]]:
    """The cargo command and its variables for a target, whether or not rustup has a standard library for it."""
    if (sysroot() / "lib/rustlib" / triple).is_dir():
        return ["cargo"], {}
    return toolchain_that_builds_std()


def cargo(triple: str, verb: str, *arguments: str) -> Path:
    """Returns the folder of the results."""
    command, env = toolchain(triple)
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    # These replace the builder's own flags, which could raise the instruction set.
    options = [f"--remap-path-prefix={home / 'registry/src'}=crates", f"--remap-path-prefix={cache()}=cache"]
    if "linux" in triple:
        options.append("-Clink-arg=-Wl,--disable-new-dtags,-rpath,$ORIGIN")
    env |= {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(options), "CARGO_PROFILE_RELEASE_DEBUG": "false"}
    if triple.endswith("windows-gnu"):
        env["CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER"] = "x86_64-w64-mingw32-gcc-posix"
        if verb == "test":
            env["CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER"] = "wine"
            env |= {name: value for name, value in wine.environment().items() if name not in ("PATH", "HOME")}
    if triple == "aarch64-unknown-linux-gnu":
        env["CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER"] = "aarch64-linux-gnu-gcc"
        env["CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER"] = "qemu-aarch64 -L /usr/aarch64-linux-gnu"
    folder = cache() / "packages/rust"
    run(*command, verb, "--release", "--locked", "--target-dir", folder, "--target", triple, *arguments, extra_env=env)
    return folder / triple / "release"


def build(target: Target) -> Path:
    return cargo(target.triple, "build")


def own_command() -> Path:
    """`expert-arena` for this machine."""
    run("cargo", "build", "--release", "--locked", "--target-dir", ROOT / "target")
    return ROOT / "target/release/expert-arena"


def maintain() -> Path:
    """The maintainers' tool, which writes the source tree and the receipts."""
    run("cargo", "build", "--release", "--locked", "--example", "maintain", "--target-dir", ROOT / "target")
    return ROOT / "target/release/examples/maintain"


def revision() -> tuple[str, bool]:
    """The commit, and whether the tree is exactly that."""
    return output("git", "rev-parse", "HEAD").strip(), attempt("git", "status", "--porcelain") == (0, "")
