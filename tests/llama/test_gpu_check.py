"""`ci/gpu-check`: its verdicts on given laps, and a rehearsal against the RPC device."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from places import HOST, ROOT

from gpu import check, trials


def arm_of(flags):
    if "--expert-cache" in flags:
        return "ours"
    if "-ncmoe" in flags:
        return "ncmoe"
    if "--moe-cache-cpu-share" in flags:
        return "upstream-cpu-share"
    return "upstream-pinned" if "-lm" in flags else "upstream"


@pytest.fixture
def race(monkeypatch, tmp_path):
    """Runs the race-25 step with no server. Every arm meets its target exactly and agrees, unless told otherwise."""

    def run(*options, speeds=None, hashes=None):
        speeds = {"ours": 26, "upstream": 20, "upstream-pinned": 20, "upstream-cpu-share": 26, "ncmoe": 13} | (
            speeds or {}
        )
        remaining = {arm: iter((hashes or {}).get(arm, "aa")) for arm in speeds}

        def lap(_, flags):
            return {"decode": speeds[arm_of(flags)], "hash": next(remaining[arm_of(flags)])}

        monkeypatch.setattr(trials, "lap", lap)
        monkeypatch.setattr(trials.Bench, "sizes", lambda _: (400, 4))
        for device in ("cuda_device", "rpc_device"):
            monkeypatch.setattr(check, device, lambda _: contextlib.nullcontext([]))
        monkeypatch.setenv("OUT", str(tmp_path))
        words = ["race-25", "--programs", str(HOST), "--model", "unread.gguf", "--rounds", "2", *options]
        monkeypatch.setattr(sys, "argv", ["gpu-check", *words])
        check.main()
        return json.loads((tmp_path / "race-25.json").read_text())

    return run


def test_a_race_that_meets_its_targets_passes(race):
    assert race()["ratios"] == {"upstream": 1.3, "upstream-pinned": 1.3, "upstream-cpu-share": 1, "ncmoe": 2}


@pytest.mark.parametrize(
    ("rival", "speed"), [("upstream", 21), ("upstream-pinned", 21), ("upstream-cpu-share", 27), ("ncmoe", 14)]
)
def test_a_missed_target_fails_on_a_gpu_and_keeps_its_figures(race, tmp_path, rival, speed):
    with pytest.raises(SystemExit, match=f"TOO SLOW: .* {rival},"):
        race(speeds={rival: speed})
    assert json.loads((tmp_path / "race-25.json").read_text())["ratios"][rival] == 26 / speed


def test_a_rehearsal_is_not_judged_by_its_speed(race):
    assert race("--rpc", speeds={"ours": 1})["ratios"]["upstream"] == 0.05


@pytest.mark.parametrize("options", [[], ["--rpc"]], ids=["gpu", "rpc"])
@pytest.mark.parametrize(
    "hashes", [{"upstream": "bb"}, {"upstream-pinned": "bb"}, {"ours": "ab"}, {"ncmoe": "ab"}], ids=str
)
def test_a_race_fails_when_outputs_differ(race, options, hashes):
    with pytest.raises(SystemExit, match="NOT EXACT"):
        race(*options, hashes=hashes)


def test_experts_on_the_cpu_may_differ_from_a_gpu_but_not_from_rpc(race):
    assert race(hashes={"ncmoe": "bb"})["laps"]["ncmoe"][0]["hash"] == "b"
    with pytest.raises(SystemExit, match="NOT EXACT"):
        race("--rpc", hashes={"ncmoe": "bb"})


@pytest.mark.full
def test_its_trials_run(tmp_path):
    command = [ROOT / "ci/gpu-check", "--rpc", "--programs", HOST, "--tokens", "16", "--rounds", "1"]
    subprocess.run(
        [*command, "exact", "batches", "race-25", "demotion", "threads"],
        env=os.environ | {"OUT": str(tmp_path)},
        check=True,
    )
    assert json.loads((tmp_path / "exact.json").read_text())["runs"] == 4
    assert len(json.loads((tmp_path / "batches.json").read_text())["hashes"]) == 6
    assert json.loads((tmp_path / "threads.json").read_text())["threads"]["2"]["half"]["decode"] > 0
    laps = json.loads((tmp_path / "race-25.json").read_text())["laps"]
    assert len({arm[0]["hash"] for arm in laps.values()}) == 1
    assert laps["upstream"][0]["uploaded_mib_per_token"] > 0
    assert laps["ours"][0]["uploaded_mib_per_token"] > 0
