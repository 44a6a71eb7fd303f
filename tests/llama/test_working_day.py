"""The README's commands, with no flag added for the test, answer a whole day as stock with --no-repack does."""

import contextlib
from typing import NamedTuple

import pytest
from control_group import limited_to
from granite import granite
from models import Shape, write_model
from places import COMMAND, HOST, STOCK
from serving import TypedServer
from working_day import ChatClient, TokenClient, live_through

from harness.architectures import generate

SEED = 1
# The user's own choices. The first also keeps stock from taking Granite's whole context, which is 6 GiB.
FLAGS = ["-c", 4096, "--sleep-idle-seconds", 2]


class Day(NamedTuple):
    model: object
    flags: list
    client: object
    # The experts do not fit in this, and the day's conversations do.
    limit_mib: int
    truth: list | None = None


def plan_day(kind, generator, folder):
    if kind == "granite":
        return Day(granite("Q4_K_M"), FLAGS, ChatClient(), 700)
    if kind == "plain":
        # Stock repacks Q4_0 by default, and a token's state is 16 KiB.
        shape = Shape(layers=4, experts=512, heads=8, kv_heads=8, head_width=128, dense_type="Q4_0")
        return Day(write_model(folder / "plain.gguf", shape), FLAGS, TokenClient(), 300)
    (model,) = generate(generator, folder, kind, wide=True)
    longer = ["--override-kv", f"{kind}.context_length=int:4096"]
    return Day(model, [*FLAGS, *longer], TokenClient(), 200)


@pytest.fixture(
    scope="module",
    params=[
        "plain",
        pytest.param("gpt-oss", id="sliding window"),
        pytest.param("qwen35moe", id="hybrid"),
        pytest.param("granite", marks=pytest.mark.full),
    ],
)
def day(request, generator, tmp_path_factory):
    day = plan_day(request.param, generator, tmp_path_factory.mktemp("day"))
    with TypedServer([STOCK / "llama-server", "-m", day.model, "--no-repack", *day.flags]) as server:
        truth = live_through(server, day.client, SEED)
    reused = [reply for reply in truth if reply.event == "turn" and reply.computed < 100]
    assert len(reused) >= 8, "stock reuses too little for this day to prove anything"
    yield day._replace(truth=truth)
    if request.param != "granite":
        day.model.unlink()


def command_for(way, model):
    return {
        "serve": [COMMAND, "serve", model, "--programs", HOST, "--"],
        "run": [COMMAND, "run", STOCK / "llama-server", "-m", model],
        "patched": [HOST / "llama-server", "-m", model, "--expert-cache"],
    }[way]


@pytest.mark.parametrize("memory", ["plenty", "limited"])
@pytest.mark.parametrize("way", ["serve", "run", pytest.param("patched", marks=pytest.mark.full)])
def test_a_working_day(day, way, memory):
    with contextlib.ExitStack() as stack:
        wrapper = stack.enter_context(limited_to(day.limit_mib)).wrapper if memory == "limited" else []
        server = stack.enter_context(TypedServer([*wrapper, *command_for(way, day.model), *day.flags]))
        replies = live_through(server, day.client, SEED)
        assert [reply.computed for reply in replies] == [reply.computed for reply in day.truth]
        assert replies == day.truth
    holds_all = any(f"L2 holds {count} of {count} " in server.log for count in range(1, 4096))
    assert holds_all == (memory == "plenty")
