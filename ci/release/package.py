"""Builds a release archive, runs its gates on an unpacked copy, and seals it with their results. It can add a wheel."""

import argparse
import ctypes.util
import dataclasses
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness.shell import Failure, run, say

from . import components, cuda_dll, cuda_stand_in, gates, llama_build, rust, staging, ui, unpacked, wheel, wheel_check
from .target import NAMES, Target, builder, crate

PROGRAMS = ["llama-server", "llama-cli", "llama-expert-worker", "ggml-rpc-server"]
WINDOWS_CUDA = Target("windows-cuda")
WHEELS = {"linux-wheel": Target("linux-cpu"), "windows-wheel": Target("windows-cpu")}


def build(target: Target, folder: Path, is_trial: bool, dll: Path | None) -> dict[str, Any]:
    """Stages the archive's files in `folder`. Returns the facts for its receipts."""
    commit, is_clean = rust.revision()
    run(rust.maintain(), "write-source", target.work)
    if target == WINDOWS_CUDA and dll is None:
        dll = cuda_stand_in.build()
    origin = cuda_dll.origin_of(dll, is_trial) if dll else None
    library = rust.build(target)
    source = target.work / "source"
    web_ui = ui.build(source)
    built = llama_build.build(target, library, PROGRAMS, is_trial, origin.sha256 if origin else "")
    if dll:
        shutil.copyfile(dll, built / cuda_dll.NAME)
    roots = [*(built / target.program(name) for name in PROGRAMS), library / target.program("expert-arena")]
    roots += [
        path for path in sorted(built.glob("*ggml-*")) if path.suffix in (".so", ".dll") and not path.is_symlink()
    ]
    others = [components.llama_cpp(source), *components.crates(target)]
    others += ui.components(web_ui)
    listed = staging.stage(folder, roots, lambda name: llama_build.find_runtime_library(target, name), others)
    return {
        "target": target.name,
        "builder": builder(),
        "commit": commit,
        "clean": is_clean,
        "toolchains": {"rustc": rust.version(), "node": ui.version(), **llama_build.toolchains(target)},
        "cmake": llama_build.configuration(target),
        "components": [
            {key: getattr(entry, key) for key in ("name", "version", "licence", "purl")} for entry in listed
        ],
        "prebuilt": {cuda_dll.NAME: dataclasses.asdict(origin)} if origin else {},
        "gates": {},
    }


def driver_stubs(target: Target, scratch: Path) -> Path | None:
    if target.name != "linux-cuda" or ctypes.util.find_library("cuda"):
        return None
    for stub in (llama_build.cuda_root() / "lib/stubs").glob("*.so"):
        if stub.stem in ("libcuda", "libnvidia-ml"):
            (scratch / f"{stub.name}.1").symlink_to(stub)
    return scratch


def write_sums(out: Path) -> None:
    lines = []
    for archive in sorted(path for path in out.glob("expert?arena-*") if path.suffix in (".gz", ".zip", ".whl")):
        lines.append(f"{cuda_dll.sha256_of(archive)}  {archive.name}\n")
    (out / "SHA256SUMS").write_text("".join(lines), encoding="utf-8", newline="\n")


def staged_folder(target: Target, is_trial: bool) -> Path:
    version = crate()["version"]
    return target.work / "staged" / f"expert-arena-{version}-{target.name}{'-trial' if is_trial else ''}"


def package(target: Target, out: Path, with_gates: bool, is_trial: bool, dll: Path | None) -> Path:
    if sys.platform != "linux":
        raise Failure("archives are built on Linux")
    if dll and target != WINDOWS_CUDA:
        raise Failure("only windows-cuda takes --cuda-dll")
    if target == WINDOWS_CUDA and not dll and not is_trial:
        raise Failure("windows-cuda needs --cuda-dll, or --trial for a stand-in: see docs/internals/releases.md")
    out.mkdir(parents=True, exist_ok=True)
    folder = staged_folder(target, is_trial)
    name = folder.name + (".zip" if target.is_windows else ".tar.gz")
    facts = build(target, folder, is_trial, dll)

    with tempfile.TemporaryDirectory() as scratch:

        def seal(archive: Path) -> Path:
            say(f"Packing {archive.name}")
            Path(scratch, "facts.json").write_text(json.dumps(facts), encoding="utf-8")
            run(rust.maintain(), "seal", folder, Path(scratch, "facts.json"), archive)
            return archive

        if with_gates:
            with unpacked.unpack(target, seal(Path(scratch, name))) as release:
                release.driver_stubs = driver_stubs(target, Path(scratch))
                facts |= {"gates": gates.run_all(release), "cpu_dispatch": release.cpu_dispatch or None}
        failed = [gate for gate, found in facts["gates"].items() if found["result"] == "failed"]
        if failed:
            raise Failure(f"no archive was written, as these gates failed: {', '.join(failed)}")
        seal(out / name)
    write_sums(out)
    run(rust.own_command(), "verify", out / name)
    return out / name


def package_wheel(target: Target, out: Path, with_gates: bool) -> Path:
    """Builds the target's archive too, whose files the wheel takes."""
    package(target, out, with_gates, is_trial=False, dll=None)
    with tempfile.TemporaryDirectory() as scratch:
        written = wheel.write(target, staged_folder(target, is_trial=False), Path(scratch))
        if with_gates and not target.is_windows:
            say(f"Trying {written.name}")
            wheel_check.serve_from(written)
        shutil.copyfile(written, out / written.name)
    write_sums(out)
    return out / written.name


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/package", description=__doc__)
    parser.add_argument("target", choices=[*NAMES, *WHEELS])
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    parser.add_argument("--no-gates", action="store_true", help="record the gates as not run")
    parser.add_argument(
        "--trial", action="store_true", help="leave the C++ and CUDA unoptimised, to try packaging sooner"
    )
    parser.add_argument("--cuda-dll", type=Path, metavar="FILE", help="for windows-cuda, from release.cuda_dll")
    args = parser.parse_args()
    if args.target in WHEELS and (args.trial or args.cuda_dll):
        parser.error("a wheel takes neither --trial nor --cuda-dll")
    try:
        if args.target in WHEELS:
            print(package_wheel(WHEELS[args.target], args.out.resolve(), not args.no_gates))
        else:
            print(package(Target(args.target), args.out.resolve(), not args.no_gates, args.trial, args.cuda_dll))
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
