"""The bundle, made where there is cargo and a network, and the programs that are built from it where there is neither."""

import enum
import os
import shutil
import tarfile
from pathlib import Path

from harness.shell import ROOT, Failure, attempt, output, run, say

BUNDLE = ROOT / "target/gpu-bundle"
WORK = ROOT / "target/gpu-check"
PROGRAMS = WORK / "build/bin"
LIBRARY = "libexpert_arena.so"
OUR_FILES = (LIBRARY, "expert-arena")
MOST_MIB = 64
STEP_LIMIT_S = 540
UNNEEDED = ("docs", "media", "models", "benches", "examples")


class Backend(enum.Enum):
    CUDA = enum.auto()
    RPC = enum.auto()


def bundle() -> None:
    run("cargo", "build", "--release", "--locked", "--target-dir", ROOT / "target")
    shutil.rmtree(BUNDLE, ignore_errors=True)
    run("cargo", "run", "--release", "--locked", "--example", "maintain", "--", "write-source", BUNDLE)

    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name.removeprefix("source/") in UNNEEDED else entry

    with tarfile.open(BUNDLE / "source.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(BUNDLE / "source", "source", filter=wanted)
    shutil.rmtree(BUNDLE / "source")
    for name in OUR_FILES:
        output("strip", "--strip-debug", "-o", BUNDLE / name, ROOT / "target/release" / name)
    mib = sum(path.stat().st_size for path in BUNDLE.iterdir()) / 2**20
    if mib >= MOST_MIB:
        raise Failure(f"the bundle has {mib:.0f} MiB, and the limit is {MOST_MIB}")
    say(f"{BUNDLE} has {mib:.0f} MiB. Copy it, with the checkout, to the machine with the GPU.")


def results() -> Path:
    return Path(os.environ.get("OUT") or WORK)


def source() -> Path:
    if not (BUNDLE / LIBRARY).exists():
        raise Failure(
            f"there is no bundle in {BUNDLE}: run `ci/gpu-check bundle` on a machine with cargo and a network"
        )
    # The files keep their times, so unpacking again rebuilds only after a new bundle.
    shutil.unpack_archive(BUNDLE / "source.tar.gz", WORK)
    return WORK / "source"


def pack_programs() -> None:
    """For a later visit to a machine with the same kind of GPU, which then need not build."""
    archive = results() / "programs.tar.xz"
    output("tar", "--create", "--use-compress-program", "xz -T0 -3", "--file", archive, "--directory", PROGRAMS, ".")
    say(f"{archive} has {archive.stat().st_size / 2**20:.0f} MiB. Give it to --programs next time.")


def unpack_programs(archive: Path) -> Path:
    folder = WORK / "earlier-programs"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    output("tar", "--extract", "--file", archive, "--directory", folder)
    return folder


def build(backend: Backend) -> None:
    """Stops in time for a ten-minute limit. Run again, it carries on."""
    source()
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    for name in OUR_FILES:
        shutil.copy2(BUNDLE / name, PROGRAMS / name)
    off = ("LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "GGML_CUDA_NCCL")
    flags = [f"-D{name}=OFF" for name in off] + ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_RPC=ON"]
    flags += [
        f"-DGGML_CUDA={'ON' if backend is Backend.CUDA else 'OFF'}",
        f"-DEXPERT_ARENA_LIBRARY={PROGRAMS / LIBRARY}",
        "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",
    ]
    env = {**os.environ, "CCACHE_BASEDIR": str(WORK), "CCACHE_NOHASHDIR": "1", "GIT_CEILING_DIRECTORIES": str(WORK)}
    if shutil.which("ninja"):
        flags.append("-GNinja")
    output("cmake", "-S", "source", "-B", "build", *flags, env=env, cwd=WORK)
    say("Building")
    targets = ["llama-server", "ggml-rpc-server"]
    command = ["cmake", "--build", "build", "--parallel", str(os.cpu_count()), "--target", *targets]
    status, log = attempt("timeout", STEP_LIMIT_S, *command, env=env, cwd=WORK)
    if status == 124:
        raise Unfinished
    if status != 0:
        raise Failure(f"the build failed:\n{log[-4000:]}")
    pack_programs()


class Unfinished(Failure):
    def __str__(self) -> str:
        return "the build has used its nine minutes: run the same step again, and it carries on"


def program(folder: Path, name: str) -> Path:
    if not (folder / name).exists():
        raise Failure(f"{folder / name} is missing: run `ci/gpu-check build` first")
    return folder / name
