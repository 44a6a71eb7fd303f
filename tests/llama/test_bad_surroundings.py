"""The command with no folder of its own to write to, and with a download that only looks finished."""

import os

import pytest
from command import command, complaint, report
from models import expert_tensors


@pytest.fixture
def no_home(tmp_path):
    """Not even root can make a folder within a file."""
    home = tmp_path / "home"
    home.touch()
    return {"HOME": str(home), "XDG_CACHE_HOME": "", "EXPERT_ARENA_CACHE": ""}


def test_doctor_says_once_that_there_is_no_cache_directory(tiny, no_home):
    for model in ([], [tiny]):
        done = command("doctor", *model, **no_home)
        assert done.returncode == 0, done.stderr
        (line,) = (line for line in (done.stdout + done.stderr).splitlines() if no_home["HOME"] in line)
        assert line.startswith("Problem: ") and "set EXPERT_ARENA_CACHE" in done.stdout


def test_commands_that_are_given_their_programs_need_no_cache_directory(tiny, tmp_path, no_home):
    assert report("plan", tiny, **no_home)["predicted"]["fits"]
    # The complaint is llama-server's own, so `serve` got as far as running it.
    assert "--no-such-flag" in complaint("serve", tiny, "--", "--no-such-flag", **no_home)
    assert report("cache", "warm", tmp_path / "ssd", tiny, **no_home)["ssd"]["resident"] == 48
    quick = ["--force", "--rounds", 2, "--tokens", 2, "--prompt-tokens", 2]
    assert report("bench", tiny, *quick, "--record", tmp_path / "record", **no_home)["levels"]


def test_a_hole_in_the_experts_is_named(tiny, tmp_path):
    data = tiny.read_bytes()
    holed = tmp_path / "holed.gguf"
    with holed.open("wb") as file:
        file.write(data[: expert_tensors(tiny)[-1].data_offset])
        file.truncate(len(data))
        if os.lseek(file.fileno(), 0, os.SEEK_HOLE) == len(data):
            pytest.skip("this file system keeps no holes")
    warning = f"{holed} has holes in its experts"
    assert any(warning in found["problem"] for found in report("doctor", holed)["problems"])
    assert f"warning: {warning}" in command("repack", holed, tmp_path / "from-holed").stderr
    assert f"warning: {warning}" in command("plan", holed).stderr
    assert "hole" not in command("repack", tiny, tmp_path / "from-whole").stderr
