import re
import subprocess

import pytest
from places import GRANITE, HOST
from serving import Server, cached, conversation, refusal

SWITCHES = ["", "-deferred-wait", "-prefetch", "-warm", "-memory-report", "-route-stats", "-prefill"]
VALUES = ["-l2-mib", "-l2-policy", "-kernel", "-stall-timeout", "-trace"]
VALUES += ["-l1-mib", "-l1-k", "-l1-policy", "-exchange-r", "-elevator-p", "-roll"]


@pytest.mark.parametrize("program", ["llama-server", "llama-cli"])
def test_help_lists_every_flag_with_its_variable(program):
    text = subprocess.run([HOST / program, "--help"], capture_output=True, text=True, check=True).stdout
    for suffix in SWITCHES + VALUES:
        assert re.search(rf"--expert-cache{suffix}[, ]", text)
        assert f"(env: LLAMA_ARG_EXPERT_CACHE{suffix.upper().replace('-', '_')})" in text
        assert (f"--no-expert-cache{suffix}" in text) == (suffix in SWITCHES)


@pytest.mark.parametrize(
    ("flag", "value", "accepted"),
    [
        *[("-l2-mib", bad, "such as 8G") for bad in ("-1", "8,192", "101%", "", "9" * 30)],
        ("-l2-policy", "fifo", "reuse, lru, lfu, slfu, cumulative-lfu, wtinylfu, wtinylfu-w10-slru-p80"),
        ("-l1-k", "0", "whole number of slots"),
        ("-l1-mib", "8X", "such as 8G"),
        ("-roll", "on", "deepseek4 or off"),
        ("-kernel", "quick", "auto, baseline, hoisted, vnni, fast"),
        ("-stall-timeout", "soon", "whole number of seconds"),
    ],
)
def test_a_bad_value_names_the_flag_and_what_it_accepts(tiny, flag, value, accepted):
    log = refusal(cached(tiny, None, f"--expert-cache{flag}", value))
    assert f"--expert-cache{flag}" in log and accepted in log


def test_a_small_budget_names_the_smallest_that_works():
    smallest = int(re.search(r"l2-mib: .* the smallest that works is (\d+) MiB", refusal(cached(GRANITE, 1)))[1])
    assert "too small" in refusal(cached(GRANITE, smallest - 1))
    with cached(GRANITE, smallest) as server:
        assert server.stats()["l2"]["slots"] == 8


def test_variables_work_like_flags_and_flags_win(tiny, truth):
    names = {"": "1", "_L2_MIB": " 3\r", "_L2_POLICY": "cumulative-lfu"}
    env = {f"LLAMA_ARG_EXPERT_CACHE{name}": value for name, value in names.items()}
    with Server(HOST, tiny, env=env) as server:
        assert conversation(server) == truth
        assert (server.stats()["l2"]["budget_bytes"], server.stats()["l2"]["policy"]) == (3 << 20, "slfu")
    with Server(HOST, tiny, "--no-expert-cache", env=env) as server:
        assert server.call("/expert-cache")[0] == 404
        assert "--expert-cache-l2-mib has no effect without --expert-cache" in server.log


def test_with_the_flag_off_the_host_is_stock(tiny, truth):
    with Server(HOST, tiny, "--metrics") as server:
        assert conversation(server) == truth
        assert "expert_cache" not in server.ok("/metrics")
    assert "expert cache" not in server.log


@pytest.mark.parametrize(
    "flags",
    [
        ["--no-expert-cache-deferred-wait"],
        ["--no-expert-cache-prefetch"],
        ["--expert-cache-l2-policy", "wtinylfu-w10-slru-p80"],
        *[["--expert-cache-kernel", kernel] for kernel in ("baseline", "hoisted", "vnni")],
    ],
    ids=" ".join,
)
def test_no_setting_changes_the_output(tiny, truth, flags):
    with cached(tiny, 5, *flags) as server:
        assert conversation(server) == truth
        assert server.stats()["prefetch"]["issued"] == 0 or not flags[0].startswith("--no")


def test_reports(tiny):
    with cached(tiny, 5, "--expert-cache-memory-report", "--expert-cache-route-stats") as server:
        assert re.search(r"L2 pool: \d+ slots of \d+ KiB, for 3 layers", server.log)
        conversation(server)
        l2 = server.stats()["l2"]
    assert f"({l2['hits']} hits, {l2['misses']} misses" in server.log and "layer   2:" in server.log
