"""The one file of the Windows CUDA archive that needs MSVC: upstream's own CUDA back end, which we do not patch.

On Windows, this builds it from the pinned commit, and writes beside it where it came from. It has never run there.
"""

import argparse
import hashlib
import json
import os
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from harness.shell import ROOT, Failure, output, run

from . import conda
from .target import builder, cache, cuda_architectures, pin

NAME = "ggml-cuda.dll"


@dataclass(frozen=True)
class Origin:
    sha256: str
    llama_cpp_commit: str
    builder: str
    toolchains: dict[str, str]
    cmake: dict[str, str]
    is_stand_in: bool = False


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_origin(dll: Path, toolchains: dict[str, str], cmake: dict[str, str], is_stand_in: bool = False) -> None:
    origin = Origin(sha256_of(dll), pin()["commit"], builder(), toolchains, cmake, is_stand_in)
    dll.with_suffix(".json").write_text(json.dumps(asdict(origin), indent=1), encoding="utf-8")


def origin_of(dll: Path, is_trial: bool) -> Origin:
    """Fails unless the file may go into this archive."""
    record = dll.with_suffix(".json")
    try:
        origin = Origin(**json.loads(record.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise Failure(f"{record} must say where {dll.name} came from: {error}") from error
    if origin.sha256 != sha256_of(dll):
        raise Failure(f"{dll} is not the file that {record.name} describes")
    # Op numbers and structs change between commits, with no new API version.
    if origin.llama_cpp_commit != pin()["commit"]:
        raise Failure(f"{dll} was built from llama.cpp {origin.llama_cpp_commit}, and the pin is {pin()['commit']}")
    if origin.is_stand_in and not is_trial:
        raise Failure(f"{dll} is a stand-in, so its archive needs --trial")
    return origin


def fetch_stock_source(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run("git", "init", "--quiet", cwd=folder)
    run("git", "fetch", "--quiet", "--depth", 1, pin()["repository"], pin()["commit"], cwd=folder)
    run("git", "-c", "core.longpaths=true", "checkout", "--quiet", "--force", "FETCH_HEAD", cwd=folder)


def build(out: Path) -> Path:
    if sys.platform != "win32":
        raise Failure(f"{NAME} is built on Windows, with MSVC")
    toolkit = conda.cuda(is_windows=True) / "Library"
    nvcc = toolkit / "bin/nvcc.exe"
    version = output(nvcc, "--version").splitlines()[-2]
    run("cmake", f"-Dnvcc_version={version.rpartition('V')[2]}", "-P", ROOT / "src/host/nvcc-check.cmake")
    work = cache() / "packages/cuda-dll"
    fetch_stock_source(work / "source")
    recorded = {"CMAKE_BUILD_TYPE": "Release", "CMAKE_CUDA_ARCHITECTURES": cuda_architectures()}
    recorded |= dict.fromkeys(("BUILD_SHARED_LIBS", "GGML_BACKEND_DL", "GGML_CUDA"), "ON")
    recorded |= dict.fromkeys(("GGML_NATIVE", "GGML_CPU", "GGML_CUDA_NCCL", "LLAMA_BUILD_COMMON"), "OFF")
    paths = {"CUDAToolkit_ROOT": toolkit.as_posix(), "CMAKE_CUDA_COMPILER": nvcc.as_posix()}
    flags = [f"-D{name}={value}" for name, value in (recorded | paths).items()]
    run("cmake", "-S", "source", "-B", "build", "-G", "Ninja", *flags, cwd=work)
    run("cmake", "--build", "build", "--parallel", os.cpu_count() or 1, "--target", "ggml-cuda", cwd=work)
    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(work / "build/bin" / NAME, out / NAME)
    write_origin(out / NAME, {"c++": output("cl").splitlines()[0], "nvcc": version}, recorded)
    return out / NAME


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m release.cuda_dll", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    try:
        print(build(parser.parse_args().out.resolve()))
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
