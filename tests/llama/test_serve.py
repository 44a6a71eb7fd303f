"""`serve` as people type it."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from command import command, complaint, report
from models import Shape, write_model
from places import COMMAND, HOST, ROOT, STOCK
from serving import TypedServer, cached, completion_request, prompt, wait_until

from harness.shell import output


def serve(*words, **variables):
    return TypedServer([COMMAND, "serve", "--programs", HOST, *words], variables)


def context_of(server, route="/props"):
    return server.ok(route)["default_generation_settings"]["n_ctx"]


@pytest.mark.parametrize("line", ["MODEL -c 1k", "-c 1K -m MODEL", "--ctx-size=1024 --jinja MODEL", "MODEL -- -c 1k"])
def test_the_servers_flags_need_no_separator(tiny, line):
    with serve(*[tiny if word == "MODEL" else word for word in line.split()]) as server:
        assert context_of(server) == 1024
        assert [model["id"] for model in server.ok("/v1/models")["data"]] == ["tiny"]


def test_sizes_have_units_in_flags_and_variables(tiny):
    with serve(tiny, "--cache-ram", "1G", "-lv", 4, LLAMA_ARG_CTX_SIZE="2k") as server:
        assert context_of(server) == 2048 and "size limit: 1024 MiB" in server.log
    with cached(tiny, 5, "-c", "2k", "--cache-ram", "0.5G", "-lv", 4) as server:
        assert context_of(server) == 2048 and "size limit: 512 MiB" in server.log
    with TypedServer([COMMAND, "run", STOCK / "llama-server", "-m", tiny, "-c", "2k"]) as server:
        assert context_of(server) == 2048
    assert "-c: expected a number of tokens" in complaint("serve", tiny, "-c", "32x")
    assert report("plan", tiny, "--context", "2k")["predicted"]["context"] == 2048


def test_a_busy_port_is_one_sentence(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (line,) = complaint("serve", tiny, "--port", port).splitlines()
    assert line.startswith(f"error: port {port} is in use")


def test_plan_fails_for_a_model_that_cannot_run(tiny):
    done = command("plan", tiny, "--free-mib", 16, "--json")
    assert done.returncode == 1 and not json.loads(done.stdout)["predicted"]["fits"]


@pytest.mark.full
def test_each_of_several_models_has_its_own_plan(tiny, tmp_path):
    shutil.copyfile(tiny, tmp_path / "first.gguf")
    write_model(tmp_path / "second.gguf", Shape(context=2048))
    presets = tmp_path / "presets.ini"
    presets.write_text(f"[third]\nmodel = {tiny}\nc = 1k\nexpert-cache-l2-mib = 2\n")
    with serve("--models-dir", tmp_path, "--models-preset", presets) as router:
        assert sorted(model["id"] for model in router.ok("/v1/models")["data"]) == ["first", "second", "third"]
        for name in ("first", "second", "third"):
            router.complete(prompt(5), model=name)
            assert router.ok(f"/expert-cache?model={name}")["l2"]["misses"] > 0
        assert router.ok("/expert-cache?model=third")["l2"]["budget_bytes"] == 2 << 20
        contexts = [context_of(router, f"/props?model={name}") for name in ("first", "second", "third")]
    planned = [report("plan", tmp_path / f"{name}.gguf")["predicted"]["context"] for name in ("first", "second")]
    assert contexts == [*planned, 1024] and router.log.count("which suits this model and memory") == 2


def together(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda request: server.call("/completion", request), requests))


@pytest.mark.parametrize(("asked", "answered"), [(300, 100), (20, 450)], ids=["long prompts", "long answers"])
def test_requests_that_each_fit_the_context_take_turns(tiny, asked, answered):
    """`fast` has the same bits in any batch, so a state that came back wrong would show."""
    requests = [completion_request(prompt(asked, seed), answered) for seed in range(3)]
    with serve(tiny, "-c", 512, "--expert-cache-kernel", "fast", "--spec-type", "none") as server:
        alone = [server.ok("/completion", request)["completion_probabilities"] for request in requests]
        replies = together(server, requests)
        assert [status for status, _ in replies] == [200] * 3
        assert [reply["completion_probabilities"] for _, reply in replies] == alone


def test_a_request_that_leaves_while_it_waits_leaves_nothing_behind(tiny, fault):
    first, second = (completion_request(prompt(20, seed), 480, stream=True, cache_prompt=True) for seed in range(2))
    with serve(tiny, "-c", 512, "--expert-cache-kernel", "fast", "--expert-cache-l2-mib", 1, **fault[1]) as server:
        truth = server.complete(prompt(20, 1) + [5])
        with server.open("/completion", first) as staying:
            with server.open("/completion", second):
                for _ in range(2 * 400):
                    staying.readline()
                fault[0].write_text("slow")
            wait_until(lambda: sum(slot["is_processing"] for slot in server.ok("/slots")) == 1)
            fault[0].unlink()
            assert b"error" not in staying.read()
        assert server.complete(prompt(20, 1) + [5], cache_prompt=True) == truth


@pytest.mark.parametrize("length", [3, 400], ids=["answer", "prompt"])
def test_a_signal_stops_it_in_the_middle_of_a_step_that_would_take_minutes(tmp_path, fault, length):
    """Stock would wait for the step, which is longer than the harness waits before it kills."""
    model = write_model(tmp_path / "wide.gguf", Shape(layers=12, experts=64))
    with serve(model, "--expert-cache-l2-mib", 1, **fault[1]) as server, ThreadPoolExecutor() as pool:
        fault[0].write_text("slow")
        reply = pool.submit(server.call, "/completion", completion_request(prompt(length), 500))
        wait_until(lambda: server.stats()["l2"]["misses"] > 0)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
        with contextlib.suppress(OSError):
            assert reply.result()[0] == 503


def test_disk_shows_stored_conversations(tiny, tmp_path):
    cache = {"EXPERT_ARENA_CACHE": str(tmp_path / "cache")}
    with serve(tiny, "--expert-cache-prompts", tmp_path / "prompts", **cache) as server:
        server.complete(prompt(300), cache_prompt=True)
    (place,) = report("disk", **cache)["stored"]
    assert (place["path"], place["conversations"]) == (str(tmp_path / "prompts"), 1)
    assert "1 stored conversation" in command("disk", **cache).stdout
    assert command("clean", "--all", **cache).returncode == 0
    assert report("cache", "list", tmp_path / "prompts")["prompts"]


def test_setup_says_which_back_end_it_chose(tmp_path):
    for name, script in {"nvcc": "", "nvidia-smi": "echo 'GPU 0: a card'"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    with_toolkit = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    stops_early = ["setup", "--source", tmp_path, "--prefix", tmp_path / "prefix"]
    assert f"Building for CUDA, with {tmp_path}/nvcc" in complaint(*stops_early, **with_toolkit)
    assert "CUDA" not in complaint(*stops_early, "--cpu", **with_toolkit)
    assert "CUDA" not in complaint(*stops_early, "-D", "GGML_VULKAN=ON", **with_toolkit)


def test_the_server_outlives_a_stop_that_is_under_way(tmp_path):
    sources = [ROOT / "tests/support/stop_scope.cpp", ROOT / "src/host/server/signal-relay.cpp"]
    output(
        "c++", "-std=c++17", "-Wall", "-Werror", "-pthread", f"-I{ROOT / 'src/host'}", *sources, "-o", tmp_path / "stop"
    )
    assert subprocess.run(tmp_path / "stop", check=False).returncode == 0
