"""A stand-in for ggml-cuda.dll, so that the rest of the Windows CUDA archive can be tried with no Windows machine."""

from pathlib import Path

from harness.shell import output, run

from . import conda, cuda_dll, llama_build, nvidia
from .target import cache


def build() -> Path:
    """The pinned source must have been fetched."""
    dll = cache() / "packages/cuda-stand-in" / cuda_dll.NAME
    dll.parent.mkdir(parents=True, exist_ok=True)
    ggml = llama_build.pinned_source() / "ggml"
    imported = [nvidia.libraries()[name] for name in ("cudart64_13.dll", "cublas64_13.dll")]
    imported += [conda.windows_openssl() / "bin" / name for name in ("msvcp140.dll", "vcruntime140_1.dll")]
    compiler = f"{llama_build.MINGW}-gcc-posix"
    options = ["-shared", "-Wall", "-Wextra", "-Werror", "-Wl,--no-insert-timestamp"]
    includes = [f"-I{ggml / 'include'}", f"-I{ggml / 'src'}"]
    run(compiler, *options, *includes, Path(__file__).with_suffix(".c"), *imported, "-o", dll)
    cuda_dll.write_origin(dll, {"c": output(compiler, "--version").splitlines()[0]}, {}, is_stand_in=True)
    return dll
