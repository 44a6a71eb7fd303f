"""The library's own CUDA code, through the real cudarc, on a stand-in driver. It shows our use of the driver, not a GPU."""

import os
import subprocess

import pytest
from c_programs import cuda_host, stand_in_driver_variables
from places import ROOT

ELASTIC = 32
DEMOTE, NO_PINNED_L2 = 2, 4
PLENTY = 1 << 30
# Four buffers of five pages.
RING_BYTES = 4 * 5 * 4096


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    host = cuda_host(ROOT / "tests/support/cuda_host.c", folder)

    def counts_and_log(seed, arena_flags=0, tier_flags=0, pin_bytes=PLENTY, l2_percent=33, **variables):
        variables |= stand_in_driver_variables(folder, seed, pin_bytes)
        words = [host, folder / "model", str(arena_flags), str(tier_flags), str(l2_percent)]
        done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"seed {seed}: {done.stderr}"
        return {name: int(count) for name, count in map(str.split, done.stdout.splitlines())}, done.stderr

    return counts_and_log


@pytest.mark.parametrize(
    "pin_bytes", [PLENTY, RING_BYTES + 200_000, pytest.param(RING_BYTES, marks=pytest.mark.full), 0]
)
@pytest.mark.parametrize(("arena_flags", "tier_flags"), [(0, 0), (0, DEMOTE), (0, NO_PINNED_L2), (ELASTIC, DEMOTE)])
def test_compute_always_finds_its_bytes(run, arena_flags, tier_flags, pin_bytes):
    for seed in range(6):
        counts, _ = run(seed, arena_flags, tier_flags, pin_bytes, l2_percent=[33, 75, 100][seed % 3])
        assert counts["wrong_reads"] == 0 and counts["reads"] > 1000, f"seed {seed}"


def test_p_is_pinned_first_and_l2_as_far_as_the_driver_goes(run):
    counts, log = run(1)
    assert counts["pageable_copies"] == 0 and "warning" not in log

    counts, log = run(1, pin_bytes=RING_BYTES + 200_000)
    assert "of L2 is pinned, so other uploads pass through P" in log and "OUT_OF_MEMORY" in log
    assert counts["pinnings"] > 1 and counts["pinned_copies"] > 240

    counts, log = run(1, pin_bytes=0)
    assert counts["pinned_copies"] == 0
    assert "no memory can be pinned" in log and "FRONT's uploads will be slower" in log


def test_an_elastic_l2_is_pinned_where_uploads_come_from_unless_that_is_turned_off(run):
    pinned, unpinned = (run(1, ELASTIC, flags, l2_percent=100)[0] for flags in (0, NO_PINNED_L2))
    assert pinned["pinnings"] > unpinned["pinnings"] and pinned["pageable_copies"] == unpinned["pageable_copies"] == 0


def test_a_prompts_next_layer_goes_up_while_this_one_computes(run):
    assert run(1, l2_percent=100)[0]["bytes_ahead"] > 0


def test_ggmls_switch_turns_pinning_off(run):
    counts, log = run(1, tier_flags=DEMOTE, GGML_CUDA_NO_PINNED="1")
    assert counts["pinned_copies"] == counts["wrong_reads"] == 0 and "warning" not in log


@pytest.mark.parametrize("call", ["cuStreamWaitEvent", "cuEventSynchronize"])
def test_a_missing_fence_would_be_noticed(run, call):
    # The race is the point here, so ThreadSanitizer must not end the run for it.
    assert run(1, ELASTIC, CUDA_IGNORE=call, TSAN_OPTIONS="report_bugs=0")[0]["wrong_reads"] > 0
