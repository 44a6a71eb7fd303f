"""The SSD tier over a source that the kernel throttles."""

import statistics
import tempfile
from pathlib import Path

from command import report
from places import CACHE, GRANITE
from serving import cached, completion_request
from throttled import slow_copy

QUESTION = "Explain how a canal lock works, step by step, and why canals need a supply of water at their summit."
ROUNDS = 3
# 35% of the experts.
SHARE_MIB = 428


class Story:
    """One answer, generated in instalments with no prompt in between."""

    def __init__(self, server):
        self.server = server
        self.tokens = server.ok("/tokenize", {"content": QUESTION})["tokens"]

    def go_on(self, count):
        """Tokens a second."""
        reply = self.server.ok(
            "/completion", completion_request(self.tokens, count, cache_prompt=True, return_tokens=True)
        )
        timings = reply["timings"]
        self.tokens += reply["tokens"]
        # The first token comes out of the prompt's batch, which is a step of decode only if it has one token.
        if timings["prompt_n"] > 1:
            return 1000 * (count - 1) / timings["predicted_ms"]
        return 1000 * count / (timings["predicted_ms"] + timings["prompt_ms"])


def show(title, base, other):
    ratios = [ours / theirs for theirs, ours in zip(base, other, strict=True)]
    speeds = f"{statistics.median(other):.2f} against {statistics.median(base):.2f} tokens/s"
    print(f"{title}: {speeds}, {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def restart(model, wrapper, throttle, folder):
    report("cache", "warm", folder, model)
    for rate in (110, 17):
        throttle(rate)
        speeds = {"straight": [], "tiered": []}
        for round_ in range(ROUNDS):
            for arm in sorted(speeds, reverse=round_ % 2):
                tier = ["--expert-cache-ssd", folder] if arm == "tiered" else []
                with cached(model if tier else GRANITE, 600, *tier, wrapper=wrapper) as server:
                    speeds[arm].append(Story(server).go_on(64))
                    assert not tier or server.stats()["source"]["bytes_read"] == 0
        show(f"{rate} MB/s, after a restart, against straight from the SSD", *speeds.values())


def exclusive(model, wrapper, throttle, scratch):
    def server(mode):
        flags = [
            "--expert-cache-ssd",
            scratch / mode,
            "--expert-cache-ssd-mib",
            SHARE_MIB,
            "--expert-cache-ssd-mode",
            mode,
        ]
        return cached(model, SHARE_MIB, *flags, wrapper=wrapper)

    throttle(400)
    with server("inclusive") as first, server("exclusive") as second:
        stories = [Story(first), Story(second)]
        for story in stories:
            story.go_on(40)
        for rate, count in ((110, 12), (17, 4)):
            throttle(rate)
            before = [story.server.stats() for story in stories]
            speeds = zip(*[[story.go_on(count) for story in stories] for _ in range(ROUNDS)], strict=True)
            show(f"{rate} MB/s, exclusive against inclusive", *speeds)
            for old, new in zip(before, (first.stats(), second.stats()), strict=True):
                moved = [("source", "bytes_read"), ("ssd", "bytes_read"), ("ssd", "bytes_written")]
                mib = [
                    f"{tier}.{name} {(new[tier][name] - old[tier][name]) / ROUNDS / count / 2**20:.0f}"
                    for tier, name in moved
                ]
                print(
                    f"  {'in' if new['ssd']['inclusive'] else 'ex'}clusive, MiB a token: {', '.join(mib)}", flush=True
                )
        assert stories[0].tokens == stories[1].tokens


with tempfile.TemporaryDirectory(dir=CACHE) as name, slow_copy(GRANITE, Path(name)) as source:
    exclusive(*source, Path(name))
    restart(*source, Path(name, "whole"))
