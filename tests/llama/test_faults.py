"""A fault is retried or fails its request by name, and the next request is exact."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from models import Shape, expert_tensors, shift_experts, write_model
from places import GRANITE, HOST
from serving import cached, completion_request, conversation, prompt, refusal

NAMED = r"stage read, layer \d+, expert \d+, slot \d+, cause: .*"
DATA_LIMIT = ["prlimit", f"--data={900 << 20}"]


def assert_fails(server, cause):
    for _ in range(2):
        status, reply = server.call("/completion", completion_request(prompt(70, 1)))
        assert status == 500 and re.search(NAMED + cause, reply["error"]["message"]), reply


@pytest.mark.parametrize("name", ["eintr", "short"])
def test_retried(tiny, truth, fault, name):
    with cached(tiny, 1, env=fault[1]) as server:
        fault[0].write_text(name)
        assert conversation(server) == truth
        assert server.stats()["source"]["direct"]


@pytest.mark.parametrize(("name", "cause"), [("eio", "Input/output error"), ("stall", "stalled")])
@pytest.mark.parametrize("mib", [1, 5])
def test_failed_by_name(tiny, truth, fault, name, cause, mib):
    with cached(tiny, mib, "--expert-cache-stall-timeout", 1, env=fault[1]) as server:
        assert conversation(server) == truth
        fault[0].write_text(name)
        assert_fails(server, cause)
        fault[0].unlink()
        assert conversation(server) == truth
        assert server.stats()["l2"]["leases"] == 0


def test_a_server_stops_even_while_a_read_is_stuck(tiny, fault):
    with cached(tiny, 5, "--expert-cache-stall-timeout", 1, env=fault[1]) as server:
        fault[0].write_text("stall")
        assert_fails(server, "stalled")


@pytest.mark.parametrize(("name", "notice"), [("refuse", "are refused"), ("wrong", "return wrong bytes")])
def test_bad_direct_reads_are_found_at_start(tiny, truth, fault, name, notice):
    fault[0].write_text(name)
    with cached(tiny, 1, env=fault[1]) as server:
        assert conversation(server) == truth
        assert notice in server.log and not server.stats()["source"]["direct"]


def flip_one_byte(path):
    expert_tensors(path, "r+")[0].data[:, 5, 7] ^= 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda path: os.truncate(path, 100), "truncated"), (shift_experts, "rewritten"), (flip_one_byte, "rewritten")],
    ids=["truncated", "rewritten", "one byte per expert"],
)
def test_a_file_changed_in_place(tiny, tiny_copy, truth, damage, cause):
    with cached(tiny_copy, 1) as server:
        assert conversation(server) == truth
        damage(tiny_copy)
        assert_fails(server, cause)
        tiny_copy.write_bytes(tiny.read_bytes())
        assert conversation(server) == truth


def test_a_file_rewritten_before_any_request(tiny_copy):
    with cached(tiny_copy, 1) as server:
        shift_experts(tiny_copy)
        assert_fails(server, "rewritten")


def test_a_file_touched_replaced_or_deleted_goes_on_being_served(tiny_copy, truth, tmp_path):
    other = write_model(tmp_path / "other.gguf", Shape(seed=2))
    with cached(tiny_copy, 1) as server:
        for change in (tiny_copy.touch, lambda: other.replace(tiny_copy), tiny_copy.unlink):
            change()
            assert conversation(server) == truth


def test_a_fixed_arena_that_cannot_be_allocated_is_refused():
    mistaken = ["--expert-cache-available-mib", 20000]
    log = refusal(cached(GRANITE, 1200, "--no-expert-cache-elastic", *mistaken, wrapper=DATA_LIMIT))
    assert "cannot allocate an arena" in log


def test_an_elastic_arena_leaves_the_host_room_under_the_data_limit():
    with cached(GRANITE, 1200, wrapper=DATA_LIMIT) as server:
        assert server.stats()["l2"]["allocated_bytes"] > 100 << 20
        server.complete(prompt(4), 2)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmData:\s+(\d+)", status)[1]) < 860 << 10


def test_llama_cli_exits_non_zero(tiny_copy, tmp_path):
    command = [
        HOST / "llama-cli",
        "-m",
        tiny_copy,
        "-n",
        "4",
        "--simple-io",
        "--expert-cache",
        "--no-expert-cache-warm",
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as cli:
        assert any("available commands" in line for line in cli.stdout)
        os.truncate(tiny_copy, 100)
        cli.stdin.write("Hello\n/exit\n")
        cli.stdin.close()
        assert re.search(NAMED + "truncated", cli.stdout.read())
    assert cli.returncode == 1
