"""Counters, traces, sizing and the warm profile."""

import json

from serving import cached, conversation, prompt, refusal, wait_until


def test_counters_add_up_and_match_the_metrics(tiny):
    with cached(tiny, 5, "--metrics", "--no-expert-cache-prefetch") as server:
        server.complete([5], 20)
        stats, metrics = server.stats(), server.ok("/metrics")
    l2 = stats["l2"]
    assert l2["hits"] + l2["misses"] == 20 * 3 * 2 and l2["hits"] > 0
    assert stats["source"]["bytes_read"] == l2["misses"] * 3 * 256 * 272
    assert l2["evictions"] == l2["misses"] - l2["resident"]
    assert sum(layer["misses"] for layer in stats["layers"]) == l2["misses"]
    samples = dict(line.split(" ") for line in metrics.splitlines() if not line.startswith("#"))
    assert samples['llamacpp:expert_cache_hits_total{tier="l2"}'] == str(l2["hits"])
    assert samples["llamacpp:expert_cache_source_read_bytes_total"] == str(stats["source"]["bytes_read"])
    assert "llamacpp:prompt_tokens_total" in samples


def test_the_route_follows_the_api_key(tiny):
    with cached(tiny, 5, "--api-key", "secret") as server:
        assert server.call("/expert-cache")[0] == 401
        assert server.call("/expert-cache", headers={"Authorization": "Bearer secret"})[0] == 200


def test_the_trace_holds_generated_tokens_alone(tiny, tmp_path):
    with cached(tiny, 5, "--expert-cache-trace", tmp_path / "trace.jsonl") as server:
        server.complete(prompt(30), 10)
    lines = [json.loads(line) for line in (tmp_path / "trace.jsonl").read_text().splitlines()]
    # The first token comes from the prompt's own pass.
    assert len(lines) == 9 and all([len(set(ids)) for ids in line["layers"]] == [2, 2, 2] for line in lines)
    assert "cannot write the trace" in refusal(cached(tiny, 5, "--expert-cache-trace", tmp_path / "no/such"))


def test_the_warm_profile(tiny, truth, tmp_path):
    env = {"EXPERT_ARENA_CACHE": str(tmp_path)}
    with cached(tiny, 5, "--no-expert-cache-warm", env=env) as server:
        conversation(server)
    assert not list(tmp_path.iterdir())
    with cached(tiny, 5, env=env) as server:
        conversation(server)
    (profile,) = tmp_path.glob("profiles/*.json")
    with cached(tiny, 5, env=env) as server:
        wait_until(lambda: server.stats()["l2"]["resident"] == server.stats()["l2"]["slots"])
        assert conversation(server) == truth
    profile.write_bytes(b"\0damaged")
    with cached(tiny, 5, env=env) as server:
        assert "ignoring the warm profile" in server.log and conversation(server) == truth
