"""Building the patched llama.cpp so that it runs on any x86-64 machine."""

import os
import re
import shutil
from pathlib import Path

from harness.shell import ROOT, output, run

from . import conda, nvidia
from .target import Target, cache, cuda_architectures, pin

MINGW = "x86_64-w64-mingw32"
RECORDED = re.compile(
    r"(GGML_|LLAMA_|EXPERT_ARENA_TRIAL|BUILD_SHARED|CMAKE_(BUILD_TYPE|CUDA_ARCHITECTURES$|(C|CXX|CUDA)_FLAGS(_RELEASE)?$))"
)


def cuda_root() -> Path:
    return conda.cuda(is_windows=False) / "targets/x86_64-linux"


def nvcc() -> Path:
    return conda.cuda(is_windows=False) / "bin/nvcc"


def compiler(target: Target) -> str:
    return f"{MINGW}-g++-posix" if target.is_windows else "c++"


def pinned_source() -> Path:
    """It is there once `maintain write-source` has run."""
    return cache() / "sources" / str(pin()["commit"])


def mingw_definitions() -> dict[str, str]:
    # MinGW's headers lack these three, and their namesakes for processes are laid out alike.
    throttling = "-DTHREAD_POWER_THROTTLING_STATE=PROCESS_POWER_THROTTLING_STATE"
    throttling += " -DTHREAD_POWER_THROTTLING_CURRENT_VERSION=1 -DTHREAD_POWER_THROTTLING_EXECUTION_SPEED=1"
    # GCC spills AVX registers to a stack that Windows aligns to only 16 bytes.
    unaligned = "-Wa,-muse-unaligned-vector-move"
    return {
        "CMAKE_SYSTEM_NAME": "Windows",
        "CMAKE_SYSTEM_PROCESSOR": "x86_64",
        "CMAKE_C_COMPILER": f"{MINGW}-gcc-posix",
        "CMAKE_CXX_COMPILER": f"{MINGW}-g++-posix",
        "CMAKE_RC_COMPILER": f"{MINGW}-windres",
        "CMAKE_C_FLAGS": f"{throttling} {unaligned}",
        "CMAKE_CXX_FLAGS": f"{throttling} {unaligned}",
        "GGML_OPENMP": "OFF",
    }


def vulkan_import_library(target: Target, linux_loader: Path) -> Path:
    """MinGW has none for `vulkan-1.dll`. The loader exports Vulkan's core functions by the same names on both systems."""
    functions = output("nm", "--dynamic", "--defined-only", "--format=just-symbols", linux_loader)
    exports = target.work / "vulkan-1.def"
    exports.write_text(f"LIBRARY vulkan-1.dll\nEXPORTS\n{functions}\n", encoding="utf-8")
    library = target.work / "libvulkan-1.dll.a"
    run(f"{MINGW}-dlltool", "--input-def", exports, "--output-lib", library)
    return library


def definitions(target: Target, rust: Path, is_trial: bool) -> dict[str, str | Path]:
    linked = "libexpert_arena.dll.a" if target.is_windows else "libexpert_arena.so"
    chosen: dict[str, str | Path] = {
        "CMAKE_BUILD_TYPE": "Release",
        "BUILD_SHARED_LIBS": "ON",
        "GGML_NATIVE": "OFF",
        "GGML_BACKEND_DL": "ON",
        "GGML_CPU_ALL_VARIANTS": "ON",
        "GGML_RPC": "ON",
        "GGML_RPC_RDMA": "OFF",
        "LLAMA_OPENSSL": "ON",
        "LLAMA_USE_PREBUILT_UI": "OFF",
        "CMAKE_PROJECT_INCLUDE": ROOT / "ci/release/build.cmake",
        "EXPERT_ARENA_TRIAL": "ON" if is_trial else "OFF",
        "EXPERT_ARENA_LIBRARY": rust / linked,
    }
    if target.is_windows:
        openssl = conda.windows_openssl()
        chosen |= {"OPENSSL_ROOT_DIR": openssl, "OPENSSL_INCLUDE_DIR": openssl / "include"}
        chosen |= {"LIB_EAY": openssl / "lib/libcrypto.lib", "SSL_EAY": openssl / "lib/libssl.lib"}
        chosen |= mingw_definitions()
    else:
        # Unlike RUNPATH, RPATH also finds what the bundled libraries need in their turn.
        chosen |= {"CMAKE_BUILD_WITH_INSTALL_RPATH": "ON", "CMAKE_INSTALL_RPATH": "$ORIGIN"}
        chosen |= {f"CMAKE_{kind}_LINKER_FLAGS": "-Wl,--disable-new-dtags" for kind in ("EXE", "SHARED", "MODULE")}
    if target.has_vulkan:
        # Its headers and its shader compiler serve both systems.
        tools = conda.vulkan()
        loader = tools / "lib/libvulkan.so"
        chosen |= {
            "GGML_VULKAN": "ON",
            "Vulkan_INCLUDE_DIR": tools / "include",
            "Vulkan_LIBRARY": vulkan_import_library(target, loader) if target.is_windows else loader,
            "Vulkan_GLSLC_EXECUTABLE": tools / "bin/glslc",
            "SPIRV-Headers_DIR": tools / "share/cmake/SPIRV-Headers",
        }
    if target.compiles_cuda:
        chosen |= {
            "GGML_CUDA": "ON",
            "GGML_CUDA_NCCL": "OFF",
            "CUDAToolkit_ROOT": cuda_root(),
            "CMAKE_CUDA_COMPILER": nvcc(),
            "CMAKE_CUDA_ARCHITECTURES": cuda_architectures("75-virtual") if is_trial else cuda_architectures(),
        }
    return chosen


def build(target: Target, rust: Path, programs: list[str], is_trial: bool, cuda_digest: str) -> Path:
    """Builds the `source` in the target's folder, and returns that of the results. The digest is a prebuilt back end's."""
    work = target.work
    env = {"CCACHE_BASEDIR": str(work), "CCACHE_NOHASHDIR": "1", "GIT_CEILING_DIRECTORIES": str(work)}
    env |= dict.fromkeys(("CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS"), "")
    flags = [
        f"-D{name}={value.as_posix() if isinstance(value, Path) else value}"
        for name, value in definitions(target, rust, is_trial).items()
    ]
    flags.append(f"-DEXPERT_ARENA_CUDA_DIGEST={cuda_digest}")
    if not target.is_windows:
        # The linker looks for it only beside libllama.
        (work / "build/bin").mkdir(parents=True, exist_ok=True)
        shutil.copy2(rust / target.library("expert_arena"), work / "build/bin")
    run("cmake", "-S", "source", "-B", "build", "-G", "Ninja", *flags, extra_env=env, cwd=work)
    run("cmake", "--build", "build", "--parallel", os.cpu_count() or 1, "--target", *programs, extra_env=env, cwd=work)
    return work / "build/bin"


def configuration(target: Target) -> dict[str, str]:
    """As CMake recorded it, less the builder's paths."""
    text = (target.work / "build/CMakeCache.txt").read_text(encoding="utf-8")
    entries = re.findall(r"^(\w+):(?:BOOL|STRING|UNINITIALIZED)=(.*)$", text, re.MULTILINE)
    return {name: value for name, value in entries if RECORDED.match(name) and cache().as_posix() not in value}


def toolchains(target: Target) -> dict[str, str]:
    found = {
        "c++": output(compiler(target), "--version").splitlines()[0],
        "cmake": output("cmake", "--version").splitlines()[0],
    }
    if target.compiles_cuda:
        found["nvcc"] = output(nvcc(), "--version").splitlines()[-2]
    return found


def find_compilers_library(target: Target, name: str) -> Path | None:
    path = Path(output(compiler(target), f"-print-file-name={name}").strip())
    return path if path.is_absolute() and path.is_file() else None


def find_runtime_library(target: Target, name: str) -> Path | None:
    if target.has_cuda and target.is_windows and name.lower() in nvidia.libraries():
        return nvidia.libraries()[name.lower()]
    # OpenSSL brings MSVC's run time with it.
    folders = [conda.windows_openssl() / "bin"] if target.is_windows else []
    if target.compiles_cuda:
        folders.append(cuda_root() / "lib")
    candidates = [folder / spelling for folder in folders for spelling in (name, name.lower())]
    found = next((path for path in candidates if path.is_file()), None)
    return found or find_compilers_library(target, name)
