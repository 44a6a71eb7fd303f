"""The command with no folder of its own to write to."""

import pytest
from command import command, complaint, report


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


@pytest.mark.full
def test_commands_that_are_given_their_programs_need_no_cache_directory(tiny, tmp_path, no_home):
    assert report("plan", tiny, **no_home)["predicted"]["fits"]
    # The complaint is llama-server's own, so `serve` got as far as running it.
    assert "--no-such-flag" in complaint("serve", tiny, "--", "--no-such-flag", **no_home)
    assert report("cache", "warm", tmp_path / "ssd", tiny, **no_home)["ssd"]["resident"] == 48
    quick = ["--force", "--rounds", 2, "--tokens", 2, "--prompt-tokens", 2]
    assert report("bench", tiny, *quick, "--record", tmp_path / "record", **no_home)["levels"]
