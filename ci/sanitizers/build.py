"""Builds the library and llama.cpp's programs for each sanitizer, into test/address and test/thread in the cache.

rustc instruments the library, its dependencies and Rust's standard library. The run time is the C compiler's.
"""

import shutil
import sys
from pathlib import Path

from harness.shell import ROOT, Failure, output, run
from release import rust
from release.target import cache

SANITIZERS = ("address", "thread")
HERE = Path(__file__).parent
LIBRARY = "libexpert_arena.so"


def build_library(sanitizer: str) -> Path:
    folder = cache() / "sanitizers/rust"
    folder.mkdir(parents=True, exist_ok=True)
    linked = []
    if sanitizer == "thread":
        output("cc", "-c", "-fPIC", HERE / "tsan_memory.c", "-o", folder / "tsan_memory.o")
        linked = [f"-Clink-arg={folder / 'tsan_memory.o'}"]

    # ThreadSanitizer would take what an uninstrumented standard library synchronises for races.
    cargo, env = rust.toolchain_that_builds_std()
    env |= {
        "CARGO_ENCODED_RUSTFLAGS": f"-Zsanitizer={sanitizer}\x1f-Zexternal-clangrt",
        "CARGO_INCREMENTAL": "0",
        "CARGO_PROFILE_DEV_DEBUG": "line-tables-only",
    }
    triple = output("rustc", "--print", "host-tuple").strip()
    what = ["--lib", "--crate-type", "cdylib", "--no-default-features", "--locked"]
    # Optimising the rest would take longer than the tests do.
    for crate in ("expert-arena", "sha2"):
        what += ["--config", f"profile.dev.package.{crate}.opt-level=1"]
    run(*cargo, "rustc", *what, "--target", triple, "--target-dir", folder, "--", *linked, extra_env=env)
    return folder / triple / "debug" / LIBRARY


def place_in_cache(script: Path) -> Path:
    """So that every checkout shares one build. An unchanged script keeps its time, and CMake does not run again."""
    copy = cache() / script.name
    if not copy.exists() or copy.read_bytes() != script.read_bytes():
        shutil.copyfile(script, copy)
    return copy


def build_programs(sanitizer: str) -> Path:
    place_in_cache(ROOT / "ci/quick-build.cmake")
    include = place_in_cache(HERE / "instrument.cmake")
    prefix = cache() / "test" / sanitizer
    setup = [str(ROOT / "target/release/expert-arena"), "setup", "--cpu", "-D", f"CMAKE_PROJECT_INCLUDE={include}"]
    run(*setup, "--prefix", prefix, extra_env={"SANITIZER": sanitizer})
    return prefix / "bin"


def main() -> None:
    for sanitizer in sys.argv[1:] or SANITIZERS:
        library = build_library(sanitizer)
        shutil.copyfile(library, build_programs(sanitizer) / LIBRARY)


if __name__ == "__main__":
    try:
        main()
    except Failure as error:
        sys.exit(f"error: {error}")
