"""A server shares a memory limit with other programs, lives, and stays exact."""

import base64
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from control_group import limited_to
from granite import granite
from models import Shape, write_image_encoder, write_model
from places import HOST
from serving import Server, cached, completion_request, conversation, prompt, refusal, stock, wait_until

LIMIT_MIB = 800
FLAGS = ("-c", 512)
QUESTION = "Why is the sea salty?"
LONG_PROMPT = prompt(480, vocabulary=49000)


@pytest.fixture(scope="module")
def model():
    return granite("Q4_K_M")


@pytest.fixture(scope="module")
def expected(model):
    with stock(model, *FLAGS) as server:
        return {"answer": server.complete(QUESTION, 64), "long prompt": server.complete(LONG_PROMPT, 2)}


@pytest.fixture
def group():
    with limited_to(LIMIT_MIB) as group:
        yield group


def arena_mib(server):
    return server.stats()["l2"]["allocated_bytes"] >> 20


def routes(server):
    return server.stats()["l2"]["hits"] + server.stats()["l2"]["misses"]


def short_answer(server, **more):
    return server.complete(QUESTION, 8, **more)


def fall_asleep(server):
    wait_until(lambda: server.ok("/props")["is_sleeping"])


def prompt_cache_limits(server):
    return [int(mib) for mib in re.findall(r"there is memory for (\d+) MiB in the prompt cache", server.log)]


@pytest.mark.alone
@pytest.mark.parametrize("work", ["answer", "long prompt", "idle"])
def test_a_neighbour_grows_and_both_live(model, expected, group, work):
    requests = {"answer": (QUESTION, 64), "long prompt": (LONG_PROMPT, 2)}
    with cached(model, None, *FLAGS, wrapper=group.wrapper) as server, group.neighbour() as neighbour:
        at_start = arena_mib(server)
        with ThreadPoolExecutor() as pool:
            if work in requests:
                reply = pool.submit(server.complete, *requests[work])
                wait_until(lambda: routes(server) > 0)
            neighbour.resize(450)
            assert work == "idle" or reply.result() == expected[work]
        shrunk = arena_mib(server)
        assert shrunk < at_start - 250
        assert short_answer(server) == expected["answer"][:8]
        assert server.log.count("L2 is shrinking, as memory is short") == 1

        neighbour.resize(0)
        wait_until(lambda: arena_mib(server) > shrunk + 32)
        assert short_answer(server) == expected["answer"][:8]
        assert "L2 is growing, as memory is free" in server.log


def test_it_wakes_with_a_smaller_arena_and_recovers(model, expected, group):
    flags = (*FLAGS, "--sleep-idle-seconds", 2)
    with cached(model, 500, *flags, wrapper=group.wrapper) as server, group.neighbour() as neighbour:
        assert arena_mib(server) > 450
        fall_asleep(server)
        neighbour.resize(400)
        assert short_answer(server) == expected["answer"][:8]
        assert arena_mib(server) < 250 and server.stats()["l2"]["budget_bytes"] == 500 << 20
        neighbour.resize(0)
        fall_asleep(server)
        assert short_answer(server) == expected["answer"][:8]
        assert arena_mib(server) > 450
        at_first, beside_the_neighbour, at_last = prompt_cache_limits(server)
        assert beside_the_neighbour < at_first * 2 / 3 < at_last


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "neighbour_mib", "cause"),
    [((), 740, "cannot wake, even with the smallest arena"), (("--no-expert-cache-elastic",), 400, "does not fit")],
    ids=["elastic", "fixed"],
)
def test_with_no_room_to_wake_a_request_gets_503_and_the_server_lives(
    model, expected, group, flags, neighbour_mib, cause
):
    flags = (*FLAGS, *flags, "--sleep-idle-seconds", 1)
    with cached(model, 500, *flags, wrapper=group.wrapper) as server, group.neighbour() as neighbour:
        fall_asleep(server)
        neighbour.resize(neighbour_mib - group.anonymous_mib())
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(server.call, ["/completion"] * 4, [completion_request(QUESTION)] * 4))
        for status, reply in replies:
            assert status == 503 and cause in reply["error"]["message"]
            assert "--expert-cache-available-mib" in reply["error"]["message"]
        neighbour.resize(0)
        assert short_answer(server) == expected["answer"][:8]


@pytest.mark.alone
def test_two_models_under_one_router_both_answer(model, expected, group, tmp_path):
    for name in ("one", "two"):
        os.symlink(model, tmp_path / f"{name}.gguf")
    flags = ("--models-dir", tmp_path, "--models-max", 2, "--expert-cache", *FLAGS)
    with Server(HOST, None, *flags, wrapper=group.wrapper) as router:
        for name in ("one", "two", "one", "two"):
            assert short_answer(router, model=name) == expected["answer"][:8]
        assert [entry["status"]["value"] for entry in router.ok("/models")["data"]] == ["loaded", "loaded"]
        assert router.log.count("sized from memory") == 2


@pytest.mark.full
def test_a_busy_server_gains_on_an_idle_one(model, expected, group):
    with cached(model, None, *FLAGS, wrapper=group.wrapper) as first:
        short_answer(first)
        with cached(model, None, *FLAGS, wrapper=group.wrapper) as second:
            for busy, idle in ((second, first), (first, second)):
                deadline = time.monotonic() + 180
                while arena_mib(busy) < 1.5 * arena_mib(idle):
                    assert short_answer(busy) == expected["answer"][:8]
                    assert time.monotonic() < deadline, "it never happened"


def test_the_arena_is_sized_within_the_limit_and_a_refusal_names_the_override(model, group):
    fixed = (*FLAGS, "--no-expert-cache-elastic")
    with cached(model, None, *fixed, wrapper=group.wrapper) as server:
        server.complete(LONG_PROMPT, 2)
        (line,) = re.findall(r"sized from memory: (.*)", server.log)
        available, *claims, left = (int(mib) for mib in re.findall(r"(\d+) MiB", line))
        assert available - sum(claims) == left == server.stats()["l2"]["budget_bytes"] >> 20
        assert 400 < left < 650
    with limited_to(500) as smaller:
        log = refusal(cached(model, 600, *fixed, wrapper=smaller.wrapper))
    assert "does not fit in memory" in log and "--expert-cache-available-mib" in log


def test_the_memory_available_can_be_stated(tiny, truth):
    fixed = "--no-expert-cache-elastic"
    assert "5 MiB available" in refusal(cached(tiny, 8, fixed, "--expert-cache-available-mib", 5))
    with cached(tiny, 8, fixed, "--expert-cache-available-mib", 900_000) as server:
        assert "900000 MiB available" in server.log and conversation(server) == truth


def test_a_draft_models_buffers_are_counted(tiny, tmp_path):
    draft = write_model(tmp_path / "draft.gguf", Shape(layers=2))
    with cached(tiny, 5, "-md", draft, "--spec-type", "draft-simple") as server:
        assert re.search(r"sized from memory: .* MiB for the draft model", server.log)


def test_an_image_encoders_buffers_are_counted(tiny, tmp_path):
    def describe_a_picture(server):
        picture = base64.b64encode(b"P6 2 2 255 " + bytes(range(0, 240, 20))).decode()
        marker = server.ok("/props")["media_marker"]
        return server.complete({"prompt_string": marker, "multimodal_data": [picture]})

    flags = ("--mmproj", write_image_encoder(tmp_path / "encoder.gguf", Shape()))
    with stock(tiny, *flags) as plain, cached(tiny, 5, *flags) as server:
        assert describe_a_picture(server) == describe_a_picture(plain)
        assert re.search(r"sized from memory: .* MiB for the draft model and image encoder", server.log)
