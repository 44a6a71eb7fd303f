"""The library's own CUDA code, through the real cudarc, on a stand-in driver. It shows our use of the driver, not a GPU."""

import os
import subprocess

import pytest
from c_programs import shared_library
from places import HOST, ROOT

ELASTIC = 32
DEMOTE, NO_PINNED_L2 = 2, 4
PLENTY = 1 << 30
# Four buffers of five pages.
RING_BYTES = 4 * 5 * 4096


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    shared_library("stand_in_cuda.c", folder / "libcuda.so")
    source = ROOT / "tests/support/cuda_host.c"
    # Under a sanitizer, the library's run time comes by LD_PRELOAD.
    libraries = [f"-L{folder}", f"-L{HOST}", "-lcuda", "-lexpert_arena", "-Wl,--allow-shlib-undefined"]
    compiler = ["cc", "-O2", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    subprocess.run([*compiler, source, "-o", folder / "host", *libraries], check=True)

    def counts_and_log(seed, arena_flags=0, tier_flags=0, pin_bytes=PLENTY, **variables):
        variables |= {"LD_LIBRARY_PATH": f"{folder}:{HOST}", "CUDA_SEED": str(seed), "CUDA_PIN_BYTES": str(pin_bytes)}
        words = [folder / "host", folder / "model", str(arena_flags), str(tier_flags)]
        done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"seed {seed}: {done.stderr}"
        return {name: int(count) for name, count in map(str.split, done.stdout.splitlines())}, done.stderr

    return counts_and_log


@pytest.mark.parametrize("pin_bytes", [PLENTY, RING_BYTES + 200_000, RING_BYTES, 0])
@pytest.mark.parametrize(("arena_flags", "tier_flags"), [(0, 0), (0, DEMOTE), (0, NO_PINNED_L2), (ELASTIC, DEMOTE)])
def test_compute_always_finds_its_bytes(run, arena_flags, tier_flags, pin_bytes):
    for seed in range(5):
        counts, _ = run(seed, arena_flags, tier_flags, pin_bytes)
        assert counts["wrong_reads"] == 0 and counts["reads"] > 1000, f"seed {seed}"


def test_p_is_pinned_first_and_l2_as_far_as_the_driver_goes(run):
    counts, log = run(1)
    assert counts["pageable_copies"] == 0 and "warning" not in log

    counts, log = run(1, pin_bytes=RING_BYTES + 200_000)
    assert "of L2 is pinned, so other uploads pass through P" in log and "OUT_OF_MEMORY" in log
    # What is pageable is FRONT's, which is pinned last: less than an upload for each of its 240 steps.
    assert counts["pageable_copies"] < 240 < counts["pinned_copies"]

    counts, log = run(1, pin_bytes=0)
    assert counts["pinned_copies"] == 0
    assert "no memory can be pinned" in log and "FRONT's uploads will be slower" in log


def test_ggmls_switch_turns_pinning_off(run):
    counts, log = run(1, tier_flags=DEMOTE, GGML_CUDA_NO_PINNED="1")
    assert counts["pinned_copies"] == counts["wrong_reads"] == 0 and "warning" not in log


@pytest.mark.parametrize("call", ["cuStreamWaitEvent", "cuEventSynchronize"])
def test_a_missing_fence_would_be_noticed(run, call):
    assert run(1, ELASTIC, CUDA_IGNORE=call)[0]["wrong_reads"] > 0
