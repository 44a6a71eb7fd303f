"""Saved conversations come before cold experts, and are dropped only where stock would be killed."""

import re

import pytest
from control_group import limited_to
from models import Shape, write_model
from plugin import PluginServer
from serving import cached, prompt, stock
from stored_prompts import ask

from harness.architectures import generate

LIMIT_MIB = 400
FLAGS = ["-c", 256]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """300 MiB of experts. The state of a conversation of 71 tokens is 13 MiB."""
    shape = Shape(layers=12, experts=128, heads=32, kv_heads=32, head_width=128)
    return write_model(tmp_path_factory.mktemp("model") / "model.gguf", shape)


def open_conversations(server, count):
    return [prompt(64, seed) + ask(server, prompt(64, seed)).tokens + [5] for seed in range(count)]


def second_turns(server, count):
    return [ask(server, text) for text in open_conversations(server, count)]


@pytest.fixture(scope="module")
def truth(model):
    with stock(model, *FLAGS) as server:
        answers = second_turns(server, 10)
    assert {answer.computed for answer in answers} == {2}
    return answers


@pytest.mark.parametrize(
    ("host", "mib", "flags"),
    [
        (cached, None, []),
        pytest.param(cached, 220, ["--no-expert-cache-elastic"], marks=pytest.mark.full),
        (PluginServer, None, []),
    ],
    ids=["elastic", "fixed", "plug-in"],
)
def test_the_arena_makes_way_and_the_page_says_so(model, truth, host, mib, flags):
    with limited_to(LIMIT_MIB) as group, host(model, mib, *FLAGS, *flags, wrapper=group.wrapper) as server:
        server.complete([200, 201], 1)
        at_start = server.stats()
        assert second_turns(server, 10) == truth
        stats = server.stats()
    assert stats["l2"]["allocated_bytes"] < at_start["l2"]["allocated_bytes"] - (80 << 20)
    assert stats["conversations"]["prompt_cache_bytes"] > 100 << 20 and stats["conversations"]["dropped_tokens"] == 0
    assert "A lower --cache-ram" in stats["outlook"]["summary"] and "--cache-ram" not in at_start["outlook"]["summary"]


@pytest.mark.full
def test_a_stated_cache_ram_is_honoured(model):
    flags = [*FLAGS, "--cache-ram", 100]

    def latest_first(server):
        return [ask(server, text) for text in reversed(open_conversations(server, 10))]

    with stock(model, *flags) as server:
        expected = latest_first(server)
    assert expected[0].computed == 2 and expected[-1].computed > 70
    with limited_to(LIMIT_MIB) as group, cached(model, None, *flags, wrapper=group.wrapper) as server:
        assert latest_first(server) == expected


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--no-expert-cache-elastic"]], ids=["elastic", "fixed"])
def test_where_stock_would_be_killed_the_oldest_are_dropped_and_counted(model, flags):
    with (
        limited_to(LIMIT_MIB) as group,
        cached(model, None, *FLAGS, *flags, "--metrics", wrapper=group.wrapper) as server,
    ):
        texts = open_conversations(server, 40)
        stats = server.stats()
        dropped = stats["conversations"]["dropped_tokens"]
        assert f"llamacpp:expert_cache_dropped_tokens_total {dropped}\n" in server.ok("/metrics")
        assert dropped == sum(map(int, re.findall(r"the saved state of (\d+) tokens is dropped", server.log)))
        assert [ask(server, texts[index]).computed for index in (-8, 0)] == [2, 73]
    assert dropped > 15 * 71 and f"{dropped} tokens was dropped" in stats["outlook"]["summary"]
    assert stats["l2"]["allocated_bytes"] < 30 << 20


@pytest.mark.full
def test_run_gives_an_unpatched_server_a_limit_that_it_survives(model):
    with limited_to(LIMIT_MIB) as group, PluginServer(model, None, *FLAGS, wrapper=group.wrapper) as server:
        texts = open_conversations(server, 40)
        assert ask(server, texts[-8]).computed == 2 and "Added --cache-ram" in server.log


@pytest.mark.parametrize("architecture", ["gpt-oss", "qwen35moe"])
def test_checkpoints_are_kept_as_stock_keeps_them_until_memory_runs_out(generator, tmp_path, architecture):
    def edit_an_early_turn(server):
        turns = [prompt(80, turn) for turn in range(8)]
        for count in range(1, 9):
            ask(server, [token for turn in turns[:count] for token in turn])
        return ask(server, turns[0] + turns[1] + prompt(5, 9))

    (model,) = generate(generator, tmp_path, architecture)
    flags = [
        "-c",
        1024,
        "--override-kv",
        f"{architecture}.context_length=int:1024",
        "-ub",
        16,
        "--checkpoint-min-step",
        1,
    ]
    with stock(model, *flags) as server:
        truth = edit_an_early_turn(server)
    assert truth.computed < 20
    # In a group of its own, what other programs do cannot move the figure.
    short = [*flags, "--expert-cache-available-mib"]
    with limited_to(LIMIT_MIB) as group, cached(model, None, *short, 90, wrapper=group.wrapper) as server:
        assert edit_an_early_turn(server) == truth
        assert server.stats()["conversations"]["checkpoint_bytes"] > 0
    with limited_to(LIMIT_MIB) as group, cached(model, 3, *short, 20, wrapper=group.wrapper) as server:
        assert edit_an_early_turn(server).computed == 165
        assert server.stats()["conversations"]["dropped_tokens"] > 0
