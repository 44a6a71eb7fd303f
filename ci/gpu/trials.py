"""Exactness and races for the device tier. With the cache off the host is stock, so one build runs every arm."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.server import Server, steps_of, token_hash
from harness.shell import Failure, Word, say

MIB = 1 << 20
# Each is longer than the 32 tokens that upstream's cache would take as decode.
PROMPTS = [
    (
        "A lighthouse keeper writes to her brother about the winter, the supply boat that did not come, and the bird that "
        "she nursed in the lamp room. Write her letter, and keep it warm and plain."
    ),
    (
        "Write a C function that reverses a singly linked list in place, then explain why it needs no extra memory, and "
        "say which three inputs you would test it with first and what each could reveal."
    ),
]
LONG_PROMPT = [3 + n * n % 113 for n in range(2016)]


@dataclass
class Bench:
    server: Path
    model: Path
    device: list[Word]
    # An RPC device takes no op offload, so stock computes a prompt's experts on the CPU.
    is_rpc: bool
    tokens: int
    rounds: int

    def serve(self, *flags: Word) -> Server:
        placement: list[Word] = [*self.device, "-ngl", 99, "-fa", "on", "--no-repack", "--fit", "off"]
        context: list[Word] = ["-c", 2304, "-np", 1, "--cache-ram", 0, "--ctx-checkpoints", 0]
        return Server([self.server, "-m", self.model, *placement, *context, *flags])

    def ours(self, *flags: Word) -> list[Word]:
        return ["-cmoe", "--expert-cache", "--no-expert-cache-warm", *flags]

    def sizes(self) -> tuple[int, int]:
        """The MiB of experts, and the number of layers that have them."""
        with self.serve(*self.ours()) as server:
            stats = server.stats()
        return stats["source"]["expert_bytes"] // MIB, len(stats["layers"])


def exact(bench: Bench) -> dict[str, Any]:
    """From a one-token prompt every batch is decode, where upstream's cache builds the same graph as ours."""
    mib, _ = bench.sizes()
    with bench.serve("-cmoe", "--moe-cache-mib", mib // 2) as server:
        truth = token_hash([server.complete([9], 2048)])
    settings: list[list[Word]] = [
        ["--expert-cache-l1-mib", mib // 2],
        ["--expert-cache-l1-mib", mib // 4, "--expert-cache-l2-mib", mib // 4, "--demote-k-hot", "on"],
        ["--expert-cache-l1-mib", mib // 8, "--expert-cache-l1-policy", "slfu", "--admit-k-cold", "off"],
        ["--expert-cache-l1-mib", mib // 4, "--expert-cache-l2-mib", mib // 2, "--no-expert-cache-pin"],
    ]
    after_prompts = set()
    for flags in settings:
        with bench.serve(*bench.ours(*flags)) as server:
            decoded = token_hash([server.complete([9], 2048)])
            after_prompts.add(token_hash([server.complete(LONG_PROMPT, 32)]))
        say(f"{' '.join(map(str, flags))}: {decoded}, against upstream's {truth}")
        if decoded != truth or len(after_prompts) > 1:
            raise Failure(
                "NOT EXACT: "
                + (
                    "decode differs from upstream's"
                    if decoded != truth
                    else "a long prompt's output depends on the cache"
                )
            )
    return {"decode": truth, "prefill": after_prompts.pop(), "runs": len(settings)}


def lap(bench: Bench, flags: list[Word]) -> dict[str, Any]:
    # Upstream reports its uploads only in its log, at this verbosity.
    with bench.serve("-lv", 4, *flags) as server:
        replies, uploaded, read = [], 0.0, 0.0
        for prompt in PROMPTS:
            replies.append(server.generate(prompt, bench.tokens))
        if "--expert-cache" in flags:
            stats = server.stats()
            uploaded, read = stats["l1"]["bytes_uploaded"] / MIB, stats["source"]["bytes_read"] / MIB
        prefill = server.generate(LONG_PROMPT[: bench.tokens * 8], 1)["timings"]["prompt_per_second"]
    uploaded += sum(map(float, re.findall(r"llama_moe_cache: .* uploaded = ([\d.]+) MiB", server.log)))
    tokens, timings = len(PROMPTS) * bench.tokens, [reply["timings"] for reply in replies]
    return {
        # Each reply's first token comes out of its prompt's batch.
        "decode": 1000 * (tokens - len(replies)) / sum(timing["predicted_ms"] for timing in timings),
        "prefill": prefill,
        "uploaded_mib_per_token": uploaded / tokens,
        "read_mib": read,
        "hash": token_hash([steps_of(reply) for reply in replies]),
    }


def race(bench: Bench, percent: int) -> dict[str, Any]:
    """At equal device memory. Ratios are medians over interleaved rounds."""
    mib, layers = bench.sizes()
    budget = mib * percent // 100
    prefill = ["--no-expert-cache-prefill"] if bench.is_rpc else []
    arms: dict[str, list[Word]] = {
        "ours": bench.ours("--expert-cache-l1-mib", budget, *prefill),
        "upstream": ["-cmoe", "--moe-cache-mib", budget],
        # Without a mapping, upstream keeps its experts in pinned memory.
        "upstream-pinned": ["-cmoe", "--moe-cache-mib", budget, "-lm", "none"],
        "ncmoe": ["-ncmoe", layers - layers * percent // 100],
    }
    laps: dict[str, list[dict[str, Any]]] = {name: [] for name in arms}
    for round_ in range(bench.rounds):
        for name in list(arms)[:: -1 if round_ % 2 else 1]:
            laps[name].append(lap(bench, arms[name]))
            say(f"{percent}%, {name}: {laps[name][-1]}")
    ratios = {
        rival: statistics.median(
            ours["decode"] / theirs["decode"] for ours, theirs in zip(laps["ours"], laps[rival], strict=True)
        )
        for rival in arms
        if rival != "ours"
    }
    say(f"{percent}%: " + ", ".join(f"{ratio:.2f}x {rival}" for rival, ratio in ratios.items()))
    return {"device_mib": budget, "ratios": ratios, "laps": laps}


def demotion(bench: Bench) -> dict[str, Any]:
    """With a quarter of the experts in L1, and as many in L2."""
    quarter = bench.sizes()[0] // 4
    flags = bench.ours("--expert-cache-l1-mib", quarter, "--expert-cache-l2-mib", quarter, "--no-expert-cache-prefill")
    laps = {switch: lap(bench, [*flags, "--demote-k-hot", switch]) for switch in ("off", "on")}
    say(f"read {laps['on']['read_mib']:.0f} MiB with demotion, and {laps['off']['read_mib']:.0f} MiB without")
    if laps["on"]["hash"] != laps["off"]["hash"]:
        raise Failure("NOT EXACT: demotion changes the output")
    return laps
