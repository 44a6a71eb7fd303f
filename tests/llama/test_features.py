"""The server's and the other tools' features give stock's answers with the cache on."""

import json
import re
import shutil
import socket
import subprocess

import pytest
from models import Shape, write_lora, write_model
from places import HOST, STOCK
from serving import (
    Server,
    cached,
    completion_request,
    conversation,
    drafted,
    prompt,
    refusal,
    steps_of,
    stock,
    wait_until,
)

from harness.architectures import with_mtp_block


def both(model, mib, flags, requests):
    """Runs the same requests on stock and on the cache. Returns the answers and the cache's counters."""
    with stock(model, *flags) as server, cached(model, mib, *flags) as ours:
        answers = requests(server)
        assert requests(ours) == answers
        stats = ours.stats()
    assert stats["l2"]["leases"] == 0 and stats["l2"]["misses"] > 0
    return answers, stats


@pytest.mark.parametrize(
    "flags",
    [
        *[["--load-mode", mode] for mode in ("none", "mmap", "mlock", "mmap+mlock", "dio")],
        ["--fit", "on", "-c", 0],
        ["--fit", "off", "--no-warmup"],
        ["-ncmoe", 2],
        ["-ot", "blk\\.1\\.ffn_up_exps=CPU"],
        ["-b", 16, "-ub", 8],
        ["-t", 1],
        ["-t", 3, "-tb", 5],
    ],
    ids=str,
)
def test_flags(tiny, flags):
    both(tiny, 2, flags, conversation)


def test_default_repacking_makes_no_second_copy_and_never_depends_on_the_budget(tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(dense_type="Q4_0", expert_types=("Q4_0", "Q4_K")))
    with cached(model, 1, "--repack") as small, cached(model, None, "--repack") as large:
        assert conversation(small) == conversation(large)
        assert small.stats()["source"]["expert_bytes"] == 3 * 16 * 3 * 256 * 144


@pytest.mark.parametrize("mib", [1, 5])
def test_parallel_requests(tiny, mib):
    # One request with four prompts, so that both servers batch them alike.
    request = completion_request([prompt(5 + 9 * seed, seed) for seed in range(4)], 12)
    both(tiny, mib, ["-np", 4], lambda server: [steps_of(reply) for reply in server.ok("/completion", request)])


def test_prompt_cache_and_prefix_reuse(tiny):
    def requests(server):
        first, other = prompt(90), prompt(60, seed=1)
        texts = [first, first + other[:9], other, first[:50] + other]
        replies = [server.ok("/completion", completion_request(text, cache_prompt=True)) for text in texts]
        return [(reply["timings"]["cache_n"], steps_of(reply)) for reply in replies]

    answers, _ = both(tiny, 2, [], requests)
    assert answers[1][0] >= 90


def test_lora_on_the_experts(tiny, truth, tmp_path):
    answers, _ = both(tiny, 1, ["--lora", write_lora(tmp_path / "lora.gguf", Shape())], conversation)
    assert answers != truth


def test_a_draft_model_does_not_take_the_cache(tiny, tmp_path):
    draft = write_model(tmp_path / "draft.gguf", Shape(layers=2, experts=20))
    flags = ["-md", draft, "--spec-type", "draft-simple", "--spec-draft-p-min", 0]
    _, stats = both(tiny, 1, flags, drafted)
    assert [layer["experts"] for layer in stats["layers"]] == [16, 16, 16]


def test_draft_mtp(generator, tmp_path):
    model, flags = with_mtp_block(generator, tmp_path)
    _, stats = both(model, 3, [*flags, "--spec-type", "draft-mtp", "--spec-draft-p-min", 0], drafted)
    assert stats["layers"][-1]["misses"] > 0


def test_sleep_and_reload(tiny, truth):
    with cached(tiny, 2, "--sleep-idle-seconds", 1) as server:
        assert conversation(server) == truth
        wait_until(lambda: server.stats() == {})
        assert conversation(server) == truth
        assert server.stats()["l2"]["misses"] > 0


def test_multi_model_serving(tiny, truth, tmp_path):
    for name in ("one", "two"):
        shutil.copyfile(tiny, tmp_path / f"{name}.gguf")
    with Server(HOST, None, "--models-dir", tmp_path, "--expert-cache", "--expert-cache-l2-mib", 2) as router:
        for name in ("one", "two"):
            assert router.complete(prompt(3), model=name) == truth[0]
            assert router.ok(f"/expert-cache?model={name}")["l2"]["budget_bytes"] == 2 << 20


def test_a_request_cancelled_in_mid_prefill(tiny, truth):
    with cached(tiny, 1, "-c", 4096, "-b", 2, "-ub", 2) as server, stock(tiny, "-c", 4096, "-b", 2, "-ub", 2) as plain:
        body = json.dumps(completion_request(prompt(4000), stream=True)).encode()
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            client.sendall(
                b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body) + body
            )
            wait_until(lambda: server.stats()["l2"]["misses"] > 0)
        wait_until(lambda: "cancel task" in server.log)
        assert conversation(server) == conversation(plain)
        assert server.stats()["l2"]["leases"] == 0


@pytest.mark.parametrize("policy", ["reuse", "lru", "slfu"])
def test_a_long_prompt_after_a_long_answer_leaves_no_expert_resident_twice(tiny, policy):
    def requests(server):
        return [server.complete(prompt(5), 128), server.complete(prompt(221, 1)), server.complete(prompt(9, 2))]

    with stock(tiny) as server, cached(tiny, 5, "--expert-cache-l2-policy", policy) as ours:
        assert requests(ours) == requests(server)
        assert ours.stats()["l2"]["resident"] == ours.stats()["l2"]["slots"]


def test_upstreams_own_cache_is_refused_beside_ours(tiny):
    assert "--moe-cache-mib" in refusal(cached(tiny, 2, "--moe-cache-mib", 2))


CACHE_FLAGS = ["--expert-cache", "--expert-cache-l2-mib", "1", "--no-expert-cache-warm", "--expert-cache-route-stats"]


def run(program, *arguments):
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL)


def test_llama_cli(tiny, tmp_path):
    flags = ["-m", tiny, "--no-repack", "-p", "Hello", "-n", "16", "--temp", "0", "-st", "-o"]
    run(STOCK / "llama-cli", *flags, tmp_path / "stock")
    assert "L2 hit rate" in run(HOST / "llama-cli", *flags, tmp_path / "ours", *CACHE_FLAGS).stderr
    assert (tmp_path / "ours").read_text() == (tmp_path / "stock").read_text()
    assert (tmp_path / "ours").stat().st_size > 40


def test_llama_perplexity(tiny, tmp_path):
    (tmp_path / "text").write_text(" ".join(map(str, prompt(900))))
    flags = ["-m", tiny, "--no-repack", "-f", tmp_path / "text", "-c", "64", "--chunks", "3", "--save-all-logits"]
    run(STOCK / "llama-perplexity", *flags, tmp_path / "stock")
    assert "L2 hit rate" in run(HOST / "llama-perplexity", *flags, tmp_path / "ours", *CACHE_FLAGS).stderr
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "stock").read_bytes()
    assert (tmp_path / "ours").stat().st_size > 10_000


def test_llama_bench(tiny):
    done = run(HOST / "llama-bench", "-m", tiny, "-p", "32", "-n", "8", "-r", "1", "-o", "json", *CACHE_FLAGS)
    assert len(json.loads(done.stdout)) == 2 and re.search(r"[1-9]\d* evictions", done.stderr)
