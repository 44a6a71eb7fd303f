"""Exactness of the device tier. With the cache off the host is stock, so one build runs every arm."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.model import Shape
from harness.server import Server, completion_request, steps_of, token_hash
from harness.shell import Word, say

MIB = 1 << 20
CONTEXT: list[Word] = ["-c", 2304, "-np", 1, "--cache-ram", 0, "--ctx-checkpoints", 0]
LONG_PROMPT = [3 + n * n % 113 for n in range(2016)]
BATCH_SIZES = (2, 4, 5, 9, 16, 32)

# Yields the variables that give llama-server a device, which is then the caller's alone.
DeviceOpener = Callable[[], AbstractContextManager[dict[str, str]]]
Lap = dict[str, Any]


@dataclass
class Result:
    """A trial that finds problems still keeps its figures."""

    record: dict[str, Any]
    problems: list[str] = field(default_factory=list)


@dataclass
class Bench:
    programs: Path
    model: Path
    # Its shape, if it is a generated one that plays routes.
    played: Shape | None
    device: dict[str, str]
    # An RPC device takes no op offload, so stock computes a prompt's experts on the CPU.
    is_rpc: bool
    tokens: int
    rounds: int

    @property
    def server(self) -> Path:
        return self.programs / "llama-server"

    def serve(self, *flags: Word) -> Server:
        placement: list[Word] = ["-ngl", 99, "-fa", "on", "--no-repack", "--fit", "off"]
        return Server([self.server, "-m", self.model, *placement, *CONTEXT, *flags], os.environ | self.device)

    def ours(self, *flags: Word) -> list[Word]:
        return ["-cmoe", "--expert-cache", "--no-expert-cache-warm", *flags]

    @functools.cached_property
    def expert_mib(self) -> int:
        with self.serve(*self.ours()) as server:
            return int(server.stats()["source"]["expert_bytes"]) // MIB


def exact(bench: Bench) -> Result:
    """From a one-token prompt every batch is decode, where upstream's cache builds the same graph as ours."""
    mib = bench.expert_mib
    with bench.serve("-cmoe", "--moe-cache-mib", mib // 2) as server:
        truth = token_hash([server.complete([9], 2048)])
    settings: list[list[Word]] = [
        ["--expert-cache-l1-mib", mib // 2],
        [
            "--expert-cache-l1-mib",
            mib // 4,
            "--expert-cache-l2-mib",
            mib // 4,
            "--demote-k-hot",
            "on",
            "--no-expert-cache-elastic",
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
    with bench.serve("-cmoe") as server:
        stocks = server.complete(LONG_PROMPT, 8)
    with bench.serve(*bench.ours()) as server:
        # The second time, the experts are in RAM, and go up a layer ahead.
        if any(server.complete(LONG_PROMPT, 8) != stocks for _ in range(2)):
            problems.append("NOT EXACT: with no L1, a long prompt's output differs from stock's")
    return Result({"decode": truth, "prefill": after_prompts[0], "runs": len(settings)}, problems)


def batches(bench: Bench) -> Result:
    """Requests that run at once make decode batches of that many tokens, for which a GPU has other kernels."""
    mib = bench.expert_mib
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


def demotion(bench: Bench) -> Result:
    """With a quarter of the experts in L1, and as many in L2."""
    mib = bench.expert_mib
    quarter = mib // 4
    flags = bench.ours("--expert-cache-l1-mib", quarter, "--expert-cache-l2-mib", quarter, "--no-expert-cache-prefill")
    laps = {}
    for switch in ("off", "on"):
        with bench.serve(*flags, "--demote-k-hot", switch) as server:
            answer = token_hash([server.complete([9], 2 * bench.tokens)])
            laps[switch] = {"hash": answer, "read_mib": server.stats()["source"]["bytes_read"] / MIB}
    say(f"read {laps['on']['read_mib']:.0f} MiB with demotion, and {laps['off']['read_mib']:.0f} MiB without")
    if laps["on"]["hash"] != laps["off"]["hash"]:
        return Result(laps, ["NOT EXACT: demotion changes the output"])
    return Result(laps)
