"""`ci/gpu-check`, rehearsed against the RPC device."""

import json
import os
import subprocess

import pytest
from places import HOST, ROOT


@pytest.mark.full
def test_its_trials_run(tmp_path):
    command = [ROOT / "ci/gpu-check", "--rpc", "--programs", HOST, "--tokens", "16", "--rounds", "1"]
    subprocess.run([*command, "exact", "race-25", "demotion"], env=os.environ | {"OUT": str(tmp_path)}, check=True)
    exact, race = (json.loads((tmp_path / f"{step}.json").read_text()) for step in ("exact", "race-25"))
    assert exact["runs"] == 4 and len({laps[0]["hash"] for laps in race["laps"].values()}) == 1
    assert race["laps"]["upstream"][0]["uploaded_mib_per_token"] > 0 < race["laps"]["ours"][0]["uploaded_mib_per_token"]
