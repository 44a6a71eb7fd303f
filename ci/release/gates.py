"""What an archive must pass. A gate returns what it found, or raises Failure or NotRun."""

import contextlib
import dataclasses
import gzip
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness.rpc import RpcServer
from harness.server import Server, free_port, token_hash
from harness.shell import ROOT, Failure, Word, attempt, say

from . import binaries, conda, cuda_dll, wine
from .unpacked import CACHE_FLAGS, Release

PROGRAMS = ("llama-server", "llama-cli", "llama-expert-worker", "expert-arena")
EXIT_PATIENCE_S = 10


class NotRun(Exception):
    """The message says why."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def plugins(release: Release) -> list[Path]:
    return [
        path
        for path in release.bin.iterdir()
        if re.fullmatch(r"(lib)?ggml-(?!base|rpc-server)[\w-]+\.(so|dll)", path.name)
    ]


def cpu_variants(release: Release) -> list[Path]:
    return sorted(path for path in plugins(release) if "ggml-cpu" in path.name)


def imports(release: Release) -> str:
    present = {path.name.lower() for path in release.bin.iterdir()}
    for name in (*map(release.target.program, PROGRAMS), release.target.library("expert_arena")):
        require(name in present, f"{name} is missing")
    found = binaries.in_folder(release.bin)
    for binary in found:
        for name in binaries.imports(binary):
            require(
                binaries.is_of_the_os(name) or name.lower() in present, f"{binary.name} needs {name}, which is missing"
            )
        for folder in binaries.library_folders(binary):
            require(folder.startswith("$ORIGIN"), f"{binary.name} looks for libraries in {folder!r}")
        # Being there is not enough: the loader must also prefer it to this machine's own copy.
        if not release.target.is_windows and binaries.is_ours(binary.name):
            _, loaded = attempt("ldd", binary, env=release.environment())
            for name, path in re.findall(r"(\S+) => (.+?)(?: \(0x|$)", loaded, re.MULTILINE):
                require(
                    binaries.is_of_the_os(name) or Path(path).parent == release.bin,
                    f"{binary.name} takes {name} from {path}",
                )
    return f"{len(found)} binaries"


def accepts_this_machine(release: Release, plugin: Path) -> bool:
    """A variant for another CPU loads, and then declines. One that does not load is a failure."""
    # ggml garbles non-ASCII letters in this variable on Windows, which finds a bare name beside the program.
    variables = {"GGML_BACKEND_PATH": plugin.name if release.target.is_windows else str(plugin)}
    if release.driver_stubs:
        variables["LD_LIBRARY_PATH"] = str(release.driver_stubs)
    name = re.escape(plugin.name)
    # llama.cpp can exit before its log is written out.
    for _ in range(3):
        _, log = release.run("llama-server", "-v", "--list-devices", **variables)
        if re.search(rf"loaded \w+ backend from .*{name}", log):
            return True
        if f"{plugin.name} is not supported on this system" in log:
            return False
    raise Failure(f"{plugin.name} does not load:\n{log[-600:]}")


def check_imported_names(release: Release, dll: Path) -> None:
    """For a back end from another compiler, which cannot be loaded without a driver."""
    bundled = {path.name.lower(): path for path in release.bin.iterdir()}
    for library, names in binaries.imported_names(dll).items():
        if library.lower() in bundled:
            missing = names - binaries.exported_names(bundled[library.lower()])
            require(not missing, f"{dll.name} needs {', '.join(sorted(missing)[:5])}, which {library} lacks")


def backends(release: Release) -> str:
    require(
        not release.target.has_cuda or any("cuda" in path.name for path in plugins(release)),
        "there is no CUDA back end",
    )
    note = ""
    for plugin in plugins(release):
        is_cuda = "cuda" in plugin.name
        if plugin.name == cuda_dll.NAME:
            check_imported_names(release, plugin)
            if "nvcuda.dll" in map(str.lower, binaries.imports(plugin)):
                note = "; CUDA has all that it imports, but was not loaded, as there is no driver"
                continue
        if "vulkan" in plugin.name:
            # It loads only where there is a driver, which its own gate provides.
            continue
        if is_cuda and release.driver_stubs:
            note = "; CUDA against a stub driver"
        accepts_this_machine(release, plugin)
    return f"{len(plugins(release))} back ends{note}"


def cuda_fallback(release: Release) -> str:
    if not release.target.has_cuda:
        raise NotRun("this archive has no CUDA")
    with tempfile.TemporaryDirectory(dir=release.folder.parent, ignore_cleanup_errors=True) as scratch:
        crippled = without(
            release,
            Path(scratch),
            [path for path in release.bin.iterdir() if "cudart" in path.name or "ggml-cuda" in path.name],
        )
        with crippled.serve() as server:
            require("NOT using a GPU" in server.log, "without its CUDA libraries it runs on the CPU, and says nothing")
    return "it warns when CUDA cannot load"


def baseline_isa(release: Release) -> str:
    """Libraries that choose their code at run time hold other instructions, so those are left to the emulator.

    MSVC links such code into every binary, so the one file that it builds is among them.
    """
    fixed = [
        path
        for path in binaries.in_folder(release.bin)
        if binaries.is_ours(path.name) and not re.search(f"ggml-cpu|expert.arena|{cuda_dll.NAME}", path.name)
    ]
    for binary in fixed:
        found = binaries.instructions_above_baseline(binary)
        require(not found, f"{binary.name} needs {', '.join(sorted(found)[:5])}")
    if release.target.is_windows:
        return f"{len(fixed)} binaries disassembled"
    emulator = ("qemu-x86_64", "-cpu", "qemu64,-pni")
    status, log = attempt(*emulator, *release.command("expert-arena"), "--version", env=release.environment())
    require(status == 0, f"expert-arena fails on a baseline CPU: {log}")
    try:
        with release.serve(*CACHE_FLAGS, under=emulator) as server:
            server.complete([5, 6, 7], 4)
    except Failure as error:
        raise Failure(f"llama-server fails on a baseline CPU: {error}") from error
    return f"{len(fixed)} binaries disassembled, and a model run on an emulated CPU with only SSE2"


def manuals_flags() -> list[str]:
    """Every spelling of each flag that the manual gives the patched host."""
    flags = set()
    for line in (ROOT / "docs/flags.md").read_text(encoding="utf-8").splitlines():
        row = re.match(r"\| `--(\[no-\])?([\w-]+)", line)
        if row and "| only |" not in line:
            flags.add(f"--{row[2]}")
            if row[1]:
                flags.add(f"--no-{row[2]}")
    require(flags, "docs/flags.md lists no flags, so there is nothing to look for")
    return sorted(flags)


def help_lists_flags(release: Release) -> str:
    flags = manuals_flags()
    for program in ("llama-server", "llama-cli"):
        _, text = release.run(program, "--help")
        for flag in flags:
            require(re.search(rf"{flag}[, \r\n]", text), f"{program} --help does not list {flag}")
    require("verify" in release.run("expert-arena", "--help")[1], "expert-arena --help does not list verify")
    return f"{len(flags)} flags"


def abi(release: Release) -> str:
    header = (release.folder / "include/expert_arena.h").read_text(encoding="utf-8")
    command = release.run("expert-arena", "--version")[1]
    with release.serve(*CACHE_FLAGS) as server:
        log = server.log
    versions = {
        "header": re.findall(r"define EXPERT_ARENA_ABI_VERSION (\d+)", header),
        "command": re.findall(r"\(ABI (\d+)\)", command),
        "library": re.findall(r"library ABI (\d+)", log)[:1],
        "host": re.findall(r"host ABI (\d+)", log)[:1],
    }
    require(versions["header"], "the header states no ABI version")
    require(all(found == versions["header"] for found in versions.values()), f"the ABI versions differ: {versions}")
    require(command.partition(" (ABI")[0] + "," in log, "the command and the library are from different sources")
    return f"version {versions['header'][0]}"


def licences(release: Release) -> str:
    others = [path.name for path in binaries.in_folder(release.bin) if not binaries.is_ours(path.name)]
    names = ["expert-arena", "llama.cpp", "rust-crates", "web-ui", *others]
    for name in names:
        text = release.folder / "licenses" / f"{name}.txt"
        require(text.is_file() and text.stat().st_size > 500, f"the licence of {name} is missing")
    return f"{len(names)} files"


def asset(server: Server, route: str) -> str:
    """Empty if it is not served."""
    with server.open(route, headers={"Accept-Encoding": "gzip"}) as reply:
        body: bytes = reply.read()
    if reply.status != 200:
        return ""
    if body.startswith(b"\x1f\x8b"):
        body = gzip.decompress(body)
    return body.decode()


def ui(release: Release) -> str:
    with release.serve() as server:
        page = asset(server, "/")
        require(page, "GET / does not serve the page: the UI's assets were not built in")
        scripts = sorted(set(re.findall(r"""["'(]\.?(/[\w./-]+\.js)\b""", page)))
        require("<html" in page and scripts, "GET / serves a page that has no script")
        for script in scripts:
            require(asset(server, script), f"{script} is missing or empty")
    return f"the page and its {len(scripts)} scripts"


def without(release: Release, scratch: Path, left_out: list[Path]) -> Release:
    names = [path.name for path in left_out]
    shutil.copytree(release.bin, scratch / "bin", copy_function=os.link, ignore=lambda *_: names)
    return dataclasses.replace(release, folder=scratch)


def hash_of_run(release: Release, flags: tuple[str, ...], tokens: int) -> str:
    """The token hash of a fresh server."""
    with release.serve(*flags) as server:
        digest = token_hash([server.complete(list(range(3, 73)), 16), server.complete([9], tokens)])
        if "--expert-cache" in flags:
            require(server.stats()["l2"]["evictions"] > 0, "the cache was not used")
    return digest


def record_cpu_dispatch(release: Release) -> None:
    _, listing = release.run("llama-server", "-v", "--list-devices")
    for line, name in re.findall(r"(loaded CPU backend) from .*[/\\](\S+)", listing):
        with release.serve("-lv", 4) as server:
            server.complete([9], 1)
        features = re.findall(r"system_info: .*?\| (CPU : .*\|)", server.log)
        release.cpu_dispatch = {"variant": name, "log": f"{line} from {name}", "features": "".join(features[:1])}


def has_hooks(cpu_back_end: Path) -> bool:
    return b"expert_engine_compute" in cpu_back_end.read_bytes()


def variants(release: Release) -> str:
    every = cpu_variants(release)
    ran = []
    require(every, "there is no CPU back end")
    for variant in every:
        require(has_hooks(variant), f"{variant.name} lacks the cache's hooks")
    for variant in every:
        with tempfile.TemporaryDirectory(dir=release.folder.parent, ignore_cleanup_errors=True) as scratch:
            alone = without(release, Path(scratch), [other for other in every if other != variant])
            if len(every) == 1 or accepts_this_machine(release, variant):
                require(
                    hash_of_run(alone, CACHE_FLAGS, 8) == hash_of_run(alone, (), 8),
                    f"{variant.name} differs with the cache on",
                )
                ran.append(variant.stem.rpartition("-")[2])
    record_cpu_dispatch(release)
    return f"all {len(every)} have the hooks; exact on those that this CPU runs: {', '.join(ran)}"


def tokens(release: Release) -> str:
    short = {hash_of_run(release, flags, 64) for flags in (CACHE_FLAGS, (), CACHE_FLAGS, CACHE_FLAGS)}
    require(len(short) == 1, f"fresh runs with the cache on and off give different hashes: {sorted(short)}")
    long = {hash_of_run(release, flags, 2048) for flags in (CACHE_FLAGS, ())}
    require(len(long) == 1, f"2,048 tokens differ with the cache on and off: {sorted(long)}")
    where = "on the CPU under Wine" if release.target.is_windows else "on the CPU"
    return f"{where}: {short.pop()}, and {long.pop()} at 2,048 tokens"


def stops_answering(server: Server) -> bool:
    deadline = time.monotonic() + EXIT_PATIENCE_S
    while time.monotonic() < deadline:
        if not server.is_ready():
            return True
        time.sleep(0.1)
    return False


def plugin(release: Release) -> str:
    """With its own flag off, the archive's llama-server is as stock's."""
    with release.serve(*CACHE_FLAGS, as_plugin=True) as server:
        digest = token_hash([server.complete(list(range(3, 73)), 16), server.complete([9], 8)])
        require("as a plug-in, has 9 tensors" in server.log, f"the plug-in took no experts:\n{server.log[-600:]}")
    require(stops_answering(server), "the server outlived `expert-arena run`")
    require(digest == hash_of_run(release, (), 8), "the output differs with the plug-in")
    return "it loads, and is exact"


def hash_over_rpc(release: Release, program: str, arguments: list[Word], flags: tuple[str, ...]) -> str:
    port = free_port()
    command = [*release.command(program), *arguments, "--port", port, "--threads", 1]
    with (
        RpcServer(command, port, release.environment()) as other,
        release.serve("--rpc", other.address, "-dev", "RPC0", "-ngl", 3, "--fit", "off", *flags) as server,
    ):
        digest = token_hash([server.complete(list(range(3, 73)), 16)])
        if flags:
            misses = [machine["misses"] for machine in server.stats().get("machines", [])]
            require(len(misses) == 2 and all(misses), "the worker read no experts of its own")
    return digest


def worker(release: Release) -> str:
    ours = hash_over_rpc(release, "expert-arena", ["worker", release.path(release.model), *CACHE_FLAGS], CACHE_FLAGS)
    plain = hash_over_rpc(release, "ggml-rpc-server", ["--device", "CPU"], ())
    require(ours == plain, "a worker gives other output than a plain RPC server")
    return "it streams its own layers, and is exact"


def vulkan(release: Release) -> str:
    if not release.target.has_vulkan:
        raise NotRun("this archive has no Vulkan")
    require(any("vulkan" in path.name for path in plugins(release)), "there is no Vulkan back end")
    placement = ("-dev", "Vulkan0", "-ngl", "99", "-cmoe", "-fa", "off", "--fit", "off")
    hashes = set()
    variables = conda.lavapipe()
    with contextlib.ExitStack() as stack:
        if release.target.is_windows:
            variables |= stack.enter_context(wine.display())
        on_lavapipe = dataclasses.replace(release, variables=variables)
        for flags in (("--moe-cache-mib", "4"), (*CACHE_FLAGS, "--expert-cache-l1-k", "12")):
            with on_lavapipe.serve(*placement, *flags) as server:
                hashes.add(token_hash([server.complete([9], 16)]))
    require(len(hashes) == 1, "on Vulkan, L1 gives other output than upstream's own cache")
    return "L1 is exact on lavapipe"


GATES: dict[str, Callable[[Release], str]] = {
    "imports": imports,
    "backends": backends,
    "cuda-fallback": cuda_fallback,
    "baseline-isa": baseline_isa,
    "help": help_lists_flags,
    "abi": abi,
    "licences": licences,
    "ui": ui,
    "variants": variants,
    "tokens": tokens,
    "plugin": plugin,
    "worker": worker,
    "vulkan": vulkan,
}


def run_all(release: Release) -> dict[str, dict[str, str]]:
    results = {}
    for name, gate in GATES.items():
        try:
            found = {"result": "passed", "detail": gate(release)}
        except NotRun as reason:
            found = {"result": "not_run", "detail": str(reason)}
        except Failure as problem:
            found = {"result": "failed", "detail": str(problem)}
        say(f"gate {name}: {found['result']}: {found['detail']}")
        results[name] = found
    return results
