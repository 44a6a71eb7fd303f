"""Sizes and paths as people type them, in the patched host, the plug-in and the command."""

import os
from pathlib import Path

import pytest
from command import command, report
from serving import cached, prompt

MIB = 1 << 20


def budget(server):
    with server:
        return server.stats()["l2"]["budget_bytes"] // MIB


@pytest.mark.full
@pytest.mark.parametrize("typed, mib", [("8G", 8192), ("8GiB", 8192), (" 400 MiB", 400), ("1.5g", 1536), ("700", 700)])
def test_a_size_in_a_flag_a_variable_and_the_command(tiny, typed, mib):
    assert budget(cached(tiny, typed)) == mib
    assert budget(cached(tiny, None, env={"LLAMA_ARG_EXPERT_CACHE_L2_MIB": typed})) == mib
    assert report("plan", tiny, "--free-mib", typed)["measured"]["available_memory_bytes"] == mib * MIB


def test_shares_and_words(tiny):
    everything = budget(cached(tiny, "ALL"))
    assert 0 < everything * MIB <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert budget(cached(tiny, "50%")) == everything // 2
    assert budget(cached(tiny, "AUTO")) == budget(cached(tiny, None))


@pytest.mark.full
@pytest.mark.parametrize("typed, is_doubted", [("8", True), ("8M", False), ("512", False)])
def test_a_small_bare_number_gets_a_warning(tiny, typed, is_doubted):
    with cached(tiny, typed) as server:
        assert ("if you meant GiB" in server.log) == is_doubted
    assert ("if you meant GiB" in command("plan", tiny, "--l2-mib", typed).stderr) == is_doubted


def test_a_tilde_is_the_home_directory(tiny_copy, tmp_path):
    home = {"HOME": str(tmp_path)}
    flags = ["--expert-cache-ssd", "~/e", "--expert-cache-trace", "~/trace", "--expert-cache-prompts", "~/p"]
    with cached(tiny_copy, 2, *flags, env=home) as server:
        server.complete(prompt(3))
    assert {"e", "trace", "p"} <= {path.name for path in tmp_path.iterdir()} and not Path("~").exists()
    assert report("replay", "~/trace", "-m", "~/copy.gguf", **home)["trace"]["layers"] == 3
