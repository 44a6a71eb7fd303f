"""Each gate refuses a broken archive. The archive is staged, sealed and unpacked for real, from the native host."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from places import HOST, MAINTAIN, ROOT
from staged import TARGET, stage_native_host

from harness.shell import Failure
from release import gates, unpacked
from release.target import Target

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("release")
    stage_native_host(scratch / "top")
    facts = {"target": TARGET.name, "builder": "urn:test", "commit": "0", "clean": False, "components": []}
    (scratch / "facts").write_text(json.dumps(facts | {"toolchains": {}, "cmake": {}, "gates": {}}))
    subprocess.run([MAINTAIN, "seal", scratch / "top", scratch / "facts", scratch / "top.tar.gz"], check=True)
    return scratch / "top.tar.gz"


@pytest.fixture
def release(archive):
    with unpacked.unpack(TARGET, archive) as copy:
        yield copy


def refuses(gate, release, words):
    with pytest.raises(Failure, match=words):
        gates.GATES[gate](release)


def wrap(release, script):
    """Puts a shell script in front of llama-server, which it can run as $REAL."""
    server = release.bin / "llama-server"
    server.rename(server.with_name("llama-real"))
    server.write_text(f'#!/bin/sh\nREAL="$(dirname "$0")/llama-real"\n{script}\n')
    server.chmod(0o755)


def compile_library(path, code, *flags):
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", *flags, "-xc", "-", "-o", path], input=code, text=True, check=True)


@pytest.mark.parametrize("gate", ["imports", "help", "abi", "licences", "tokens", "plugin", "worker"])
def test_a_whole_archive_passes(release, gate):
    assert gates.GATES[gate](release)


def test_imports_refuses_a_missing_library_and_one_taken_from_the_machine(release):
    subprocess.run(["patchelf", "--remove-rpath", release.bin / "expert-arena"], check=True)
    refuses("imports", release, r"expert-arena takes libgcc_s.so.1 from /")
    (release.bin / "libgcc_s.so.1").unlink()
    refuses("imports", release, r"needs libgcc_s.so.1, which is missing")


def test_imports_refuses_a_search_of_the_current_directory(release):
    subprocess.run(["patchelf", "--set-rpath", "$ORIGIN:", release.bin / "llama-server"], check=True)
    refuses("imports", release, "llama-server looks for libraries in ''")


def test_plugin_refuses_a_host_that_does_not_load_it(release):
    wrap(release, 'unset GGML_BACKEND_PATH; exec "$REAL" "$@"')
    refuses("plugin", release, "does not load the back end")


def test_vulkan_refuses_an_archive_without_its_back_end(release):
    release.target = Target("linux-vulkan")
    refuses("vulkan", release, "there is no Vulkan back end")


def test_backends_refuses_one_that_does_not_load(release):
    compile_library(release.bin / "libggml-cpu-other.so", "int ggml_backend_score(void) { return 0; }")
    assert gates.backends(release) == "1 back ends"
    (release.bin / "libggml-rpc.so").write_bytes(b"\x7fELF, and no more")
    refuses("backends", release, "libggml-rpc.so does not load")


def test_cuda_gates_refuse_an_archive_that_quietly_runs_on_the_cpu(release):
    with pytest.raises(gates.NotRun):
        gates.cuda_fallback(release)
    release.target = Target("linux-cuda")
    refuses("cuda-fallback", release, "says nothing")
    refuses("backends", release, "no CUDA back end")


def test_baseline_isa_refuses_avx_outside_the_variants(release):
    compile_library(release.bin / "libggml-a.so", "float twice(float x) { return x * 3; }", "-mavx")
    refuses("baseline-isa", release, "libggml-a.so needs vmulss")


def test_baseline_isa_refuses_an_archive_with_no_baseline_variant(release):
    # The native host has only the variant for this CPU.
    refuses("baseline-isa", release, "fails on a baseline CPU")


def test_help_refuses_a_missing_flag(release):
    wrap(release, '"$REAL" "$@" | grep -v -e --demote-k-hot')
    refuses("help", release, "does not list --demote-k-hot")


def test_help_refuses_to_pass_when_it_finds_no_flags_to_look_for(release, tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/flags.md").write_text("The flags are listed elsewhere.\n")
    monkeypatch.setattr(gates, "ROOT", tmp_path)
    refuses("help", release, "lists no flags")


def test_help_looks_for_every_released_flag():
    released = json.loads((ROOT / "tests/abi/released/surface.json").read_text())["flags of llama.cpp"]
    assert set(gates.manuals_flags()) >= {name for name, kind in released.items() if kind != "variable"}


def test_help_refuses_a_program_that_never_exits(release):
    wrap(release, '"$REAL" "$@"; exec sleep 60')
    release.run_limit_s = 1
    refuses("help", release, "--help did not exit")


def test_abi_refuses_another_header(release):
    header = release.folder / "include/expert_arena.h"
    header.write_text(header.read_text().replace("ABI_VERSION ", "ABI_VERSION 9"))
    refuses("abi", release, "versions differ")


def test_licences_refuses_a_missing_one(release):
    (release.folder / "licenses/libstdc++.so.6.txt").unlink()
    refuses("licences", release, r"libstdc\+\+.so.6 is missing")


def test_ui_refuses_a_server_without_assets_or_with_a_script_missing(release, tmp_path):
    refuses("ui", release, "not built in")
    wrap(release, f'exec "$REAL" "$@" --path "{tmp_path}"')
    (tmp_path / "index.html").write_text('<html><script src="./app.js"></script></html>')
    refuses("ui", release, "app.js")
    (tmp_path / "app.js").write_text("start()")
    assert gates.ui(release)


def test_variants_refuses_one_without_the_hooks(release):
    assert gates.has_hooks(HOST / "libggml-cpu.so")
    compile_library(release.bin / "libggml-cpu-other.so", "int ggml_backend_score(void) { return 0; }")
    refuses("variants", release, "other.so lacks the cache's hooks")


def test_tokens_refuses_a_cache_that_changes_the_output(release):
    drift = "--override-kv qwen3moe.attention.layer_norm_rms_epsilon=float:0.0001"
    wrap(release, f'case "$*" in *--expert-cache*) exec "$REAL" "$@" {drift};; esac\nexec "$REAL" "$@"')
    refuses("tokens", release, "different hashes")


def test_verify_names_what_is_wrong_and_lists_every_gate(archive, release):
    def verify(path):
        return subprocess.run(
            [release.bin / "expert-arena", "verify", path], capture_output=True, text=True, check=False
        )

    done = verify(archive)
    assert done.returncode == 0 and "integrity, not authorship" in done.stdout
    assert [line.split()[1] for line in done.stdout.splitlines() if "not run" in line] == sorted(gates.GATES)
    (release.folder / "README.md").write_text("changed")
    shutil.move(release.folder / "include/expert_arena.h", release.folder / "a\nb")
    done = verify(release.folder)
    assert done.returncode == 1
    assert {"changed: README.md", "missing: include/expert_arena.h", "extra: a\\nb"} <= set(done.stdout.splitlines())


def test_an_archive_holds_only_plain_files_that_any_tar_can_read(archive):
    with tarfile.open(archive) as opened:
        assert all(entry.isfile() and entry.uid == 0 for entry in opened)
        assert (
            opened.extractfile("top/include/expert_arena.h").read() == Path(ROOT, "include/expert_arena.h").read_bytes()
        )
