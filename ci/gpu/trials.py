"""Exactness and races for the device tier. With the cache off the host is stock, so one build runs every arm."""

import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.server import Server, completion_request, steps_of, token_hash
from harness.shell import Word, say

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
BATCH_SIZES = (2, 4, 5, 9, 16, 32)
# How many times as fast as each rival our decode must be, on a GPU.
TARGETS = {"upstream": 1.3, "upstream-pinned": 1.3, "upstream-cpu-share": 1.0, "ncmoe": 2.0}

Lap = dict[str, Any]


@dataclass
class Result:
    """A trial that finds problems still keeps its figures."""

    record: dict[str, Any]
    problems: list[str] = field(default_factory=list)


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


def exact(bench: Bench) -> Result:
    """From a one-token prompt every batch is decode, where upstream's cache builds the same graph as ours."""
    mib, _ = bench.sizes()
    with bench.serve("-cmoe", "--moe-cache-mib", mib // 2) as server:
        truth = token_hash([server.complete([9], 2048)])
    settings: list[list[Word]] = [
        ["--expert-cache-l1-mib", mib // 2, "--expert-cache-pin"],
        [
            "--expert-cache-l1-mib",
            mib // 4,
            "--expert-cache-l2-mib",
            mib // 4,
            "--demote-k-hot",
            "on",
            "--expert-cache-pin",
        ],
        ["--expert-cache-l1-mib", mib // 8, "--expert-cache-l1-policy", "slfu", "--admit-k-cold", "off"],
        ["--expert-cache-l1-mib", mib // 4, "--expert-cache-l2-mib", mib // 2, "--no-expert-cache-pin"],
    ]
    problems = []
    after_prompts = []
    for flags in settings:
        with bench.serve(*bench.ours(*flags)) as server:
            decoded = token_hash([server.complete([9], 2048)])
            after_prompts.append(token_hash([server.complete(LONG_PROMPT, 32)]))
        setting = " ".join(map(str, flags))
        say(f"{setting}: {decoded}, against upstream's {truth}")
        if decoded != truth:
            problems.append(f"NOT EXACT: decode differs from upstream's with {setting}")
    if len(set(after_prompts)) > 1:
        problems.append("NOT EXACT: a long prompt's output depends on the cache")
    return Result({"decode": truth, "prefill": after_prompts[0], "runs": len(settings)}, problems)


def batches(bench: Bench) -> Result:
    """Requests that run at once make decode batches of that many tokens, for which a GPU has other kernels."""
    mib, _ = bench.sizes()
    settings: list[list[Word]] = [
        ["--expert-cache-l1-mib", mib // 2],
        ["--expert-cache-l1-mib", mib // 3, "--expert-cache-l1-policy", "lru"],
    ]
    hashes: dict[int, set[str]] = {size: set() for size in BATCH_SIZES}
    for flags in settings:
        with bench.serve(*bench.ours(*flags), "-np", max(BATCH_SIZES), "--kv-unified") as server:
            # The second time, other experts are in L1, and in other slots.
            for turn, size in enumerate(BATCH_SIZES * 2):
                server.complete([9 + turn], 16)
                request = completion_request([], 12, prompt=[[3 + number] for number in range(size)])
                hashes[size].add(token_hash([steps_of(reply) for reply in server.ok("/completion", request)]))
    differing = [size for size, found in hashes.items() if len(found) > 1]
    problems = [f"NOT EXACT: a decode batch of {size} tokens depends on the cache" for size in differing]
    return Result({"hashes": {size: sorted(found) for size, found in hashes.items()}}, problems)


def lap(bench: Bench, flags: list[Word]) -> Lap:
    # Upstream reports its uploads only in its log, at this verbosity.
    with bench.serve("-lv", 4, *flags) as server:
        replies = [server.generate(prompt, bench.tokens) for prompt in PROMPTS]
        stats = server.stats() if "--expert-cache" in flags else None
        long_reply = server.generate(LONG_PROMPT[: bench.tokens * 8], 1)
    if stats:
        uploaded_mib = stats["l1"]["bytes_uploaded"] / MIB
        read_mib = stats["source"]["bytes_read"] / MIB
    else:
        uploaded_mib = sum(map(float, re.findall(r"llama_moe_cache: .* uploaded = ([\d.]+) MiB", server.log)))
        read_mib = 0.0
    tokens = len(replies) * bench.tokens
    decode_ms = sum(reply["timings"]["predicted_ms"] for reply in replies)
    return {
        # Each reply's first token comes out of its prompt's batch.
        "decode": 1000 * (tokens - len(replies)) / decode_ms,
        "prefill": long_reply["timings"]["prompt_per_second"],
        "uploaded_mib_per_token": uploaded_mib / tokens,
        "read_mib": read_mib,
        "hash": token_hash([steps_of(reply) for reply in replies]),
    }


def median_ratio(ours: list[Lap], theirs: list[Lap]) -> float:
    ratios = [own["decode"] / other["decode"] for own, other in zip(ours, theirs, strict=True)]
    return float(statistics.median(ratios))


def differing_outputs(bench: Bench, laps: dict[str, list[Lap]]) -> list[str]:
    problems = []
    ours = laps["ours"][0]["hash"]
    for arm, rounds in laps.items():
        hashes = {found["hash"] for found in rounds}
        # These compute experts on the CPU, whose arithmetic is not a GPU's.
        must_equal_ours = arm not in ("ncmoe", "upstream-cpu-share") or bench.is_rpc
        if len(hashes) > 1:
            problems.append(f"NOT EXACT: the output of {arm} differs between rounds")
        elif must_equal_ours and hashes != {ours}:
            problems.append(f"NOT EXACT: the output of {arm} differs from ours")
    return problems


def missed_targets(ratios: dict[str, float]) -> list[str]:
    problems = []
    for rival, target in TARGETS.items():
        if ratios[rival] < target:
            problems.append(f"TOO SLOW: decode is {ratios[rival]:.2f}x {rival}, and the target is {target}x")
    return problems


def race(bench: Bench, percent: int) -> Result:
    """At equal device memory. Ratios are medians over interleaved rounds."""
    mib, layers = bench.sizes()
    budget = mib * percent // 100
    prefill = ["--no-expert-cache-prefill"] if bench.is_rpc else []
    arms: dict[str, list[Word]] = {
        "ours": bench.ours("--expert-cache-l1-mib", budget, "--expert-cache-pin", *prefill),
        "upstream": ["-cmoe", "--moe-cache-mib", budget],
        # Without a mapping, upstream keeps its experts in pinned memory.
        "upstream-pinned": ["-cmoe", "--moe-cache-mib", budget, "-lm", "none"],
        "upstream-cpu-share": ["-cmoe", "--moe-cache-mib", budget, "--moe-cache-cpu-share", "0.5", "-lm", "none"],
        "ncmoe": ["-ncmoe", layers - layers * percent // 100],
    }
    laps: dict[str, list[Lap]] = {name: [] for name in arms}
    order = list(arms)
    for _ in range(bench.rounds):
        for name in order:
            laps[name].append(lap(bench, arms[name]))
            say(f"{percent}%, {name}: {laps[name][-1]}")
        order.reverse()
    ratios = {rival: median_ratio(laps["ours"], laps[rival]) for rival in TARGETS}
    say(f"{percent}%: " + ", ".join(f"{ratio:.2f}x {rival}" for rival, ratio in ratios.items()))

    problems = differing_outputs(bench, laps)
    # The RPC device is this same CPU, so its speed says nothing about a GPU's.
    if not bench.is_rpc:
        problems += missed_targets(ratios)
    return Result({"device_mib": budget, "ratios": ratios, "laps": laps}, problems)


def demotion(bench: Bench) -> Result:
    """With a quarter of the experts in L1, and as many in L2."""
    mib, _ = bench.sizes()
    quarter = mib // 4
    flags = bench.ours("--expert-cache-l1-mib", quarter, "--expert-cache-l2-mib", quarter, "--no-expert-cache-prefill")
    laps = {switch: lap(bench, [*flags, "--demote-k-hot", switch]) for switch in ("off", "on")}
    say(f"read {laps['on']['read_mib']:.0f} MiB with demotion, and {laps['off']['read_mib']:.0f} MiB without")
    if laps["on"]["hash"] != laps["off"]["hash"]:
        return Result(laps, ["NOT EXACT: demotion changes the output"])
    return Result(laps)
