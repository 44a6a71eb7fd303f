"""`ci/gpu-check`: its verdicts on given laps, its model, and a rehearsal against the RPC device."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import pytest
from models import shift_experts
from places import COMMAND, HOST, ROOT, SOURCE, STOCK
from serving import cached, stock

from gpu import building, check, race, trials
from harness import player
from harness.model import Shape
from harness.quantiser import types_from

SPEEDS = {"serve": 30, "stock": 30, "plug-in": 29, "l1": 26, "upstream-cache": 20, "resident": 90}


@pytest.fixture
def run_race(monkeypatch, tmp_path):
    """Runs the race-25 step with no server. Every arm meets its target exactly and agrees, unless told otherwise."""

    def run(*options, speeds=None, hashes=None, **changes):
        speeds = SPEEDS | (speeds or {})
        remaining = {arm: iter((hashes or {}).get(arm, "aa")) for arm in speeds}

        def lap(bench, arm, _):
            (name,) = (name for name, other in race.arms_for(bench, 100).items() if other == arm)
            found = {"decode": speeds[name], "prefill": 1, "l1": None, "follows_its_routes": True}
            return found | {"hash": next(remaining[name])} | changes

        monkeypatch.setattr(race, "lap", lap)
        monkeypatch.setattr(race, "check_gpu", lambda *_: None)
        monkeypatch.setattr(race, "fit_target_leaving", lambda *_: 0)
        monkeypatch.setattr(trials.Bench, "expert_mib", 400)
        for device in ("cuda_device", "rpc_device"):
            monkeypatch.setattr(check, device, lambda _: contextlib.nullcontext({}))
        monkeypatch.setenv("OUT", str(tmp_path))
        words = ["race-25", "--programs", str(HOST), "--model", "unread.gguf", *options]
        monkeypatch.setattr(sys, "argv", ["gpu-check", *words])
        check.main()
        return json.loads((tmp_path / "race-25.json").read_text())

    return run


def test_a_race_that_meets_its_targets_passes(run_race):
    ratios = run_race()["ratios"]
    assert (ratios["serve/stock"]["decode"], ratios["l1/upstream-cache"]["decode"]) == (1, 1.3)


@pytest.mark.parametrize(("arm", "rival", "speed"), [("serve", "stock", 32), ("l1", "upstream-cache", 21)])
def test_a_missed_target_fails_on_a_gpu_and_keeps_its_figures(run_race, tmp_path, arm, rival, speed):
    with pytest.raises(SystemExit, match=f"TOO SLOW: {arm} .* {rival},"):
        run_race(speeds={rival: speed})
    ratios = json.loads((tmp_path / "race-25.json").read_text())["ratios"]
    assert ratios[f"{arm}/{rival}"]["decode"] == SPEEDS[arm] / speed


def test_a_rehearsal_is_not_judged_by_its_speed(run_race):
    assert run_race("--rpc", speeds={"l1": 1})["ratios"]["l1/upstream-cache"]["decode"] == 0.05


@pytest.mark.parametrize("options", [[], ["--rpc"]], ids=["gpu", "rpc"])
@pytest.mark.parametrize("hashes", [{"upstream-cache": "bb"}, {"serve": "bb"}, {"plug-in": "ab"}], ids=str)
def test_a_race_fails_when_outputs_differ(run_race, options, hashes):
    with pytest.raises(SystemExit, match="NOT EXACT"):
        run_race(*options, hashes=hashes)


def test_a_race_fails_when_the_model_leaves_its_routes(run_race):
    with pytest.raises(SystemExit, match="own tokens"):
        run_race(follows_its_routes=False)


def test_serve_may_differ_from_stock_once_it_has_chosen_l1(run_race):
    assert run_race(hashes={"serve": "bb"}, l1={"hits": 1})["problems"] == []


def test_a_player_follows_its_routes_and_still_notices_a_wrong_expert(tmp_path):
    shape = Shape(experts=32, top_k=4, width=512, vocabulary=600, dense_type="Q4_K", expert_types=("Q4_K", "Q6_K"))
    model = player.write_player(tmp_path / "player.gguf", shape, types_from(STOCK))
    routes = player.routes_for(shape)
    trace = tmp_path / "trace.jsonl"
    # It goes past the last step, and starts again.
    prompt = player.tokens(shape, 5, first_step=230)
    with cached(model, 4, "--expert-cache-trace", trace) as server:
        answer = server.complete(prompt, 40)
    assert [step[0][0] for step in answer] == player.tokens(shape, 40, first_step=235)
    played = [json.loads(line)["layers"] for line in trace.read_text().splitlines() if '"layers"' in line][-39:]
    assert [list(map(set, step)) for step in played] == [list(map(set, step)) for step in (routes * 2)[235:274]]
    shift_experts(model)
    with stock(model) as server:
        assert server.complete(prompt, 40) != answer


@pytest.mark.full
def test_its_trials_run_with_programs_from_an_earlier_visit(tmp_path, monkeypatch):
    shutil.copytree(HOST, tmp_path / "bin", symlinks=True)
    shutil.copy(COMMAND, tmp_path / "bin")
    monkeypatch.setattr(building, "PROGRAMS", tmp_path / "bin")
    monkeypatch.setenv("OUT", str(tmp_path))
    building.pack_programs()
    options = ["--programs", tmp_path / "programs.tar.xz", "--source", SOURCE, "--tokens", "16", "--rounds", "1"]
    steps = ["exact", "batches", "race-25", "architectures", "demotion", "threads"]
    some = ["--architectures", "^(qwen35moe|metis16|deepseek4)$"]
    subprocess.run([ROOT / "ci/gpu-check", "--rpc", *options, *some, *steps], env=os.environ, check=True)

    found = {step: json.loads((tmp_path / f"{step}.json").read_text()) for step in steps}
    assert found["exact"]["runs"] == 4 and len(found["batches"]["hashes"]) == 6
    assert len(found["architectures"]["compared"]) == 3
    assert found["threads"]["threads"]["2"]["half"]["decode"] > 0
    l1 = found["race-25"]["laps"]["l1"][0]["l1"]
    assert l1["bytes_uploaded"] > 0 and l1["hits"] > l1["misses"] / 2
