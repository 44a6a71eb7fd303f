"""The CPU path from 2 to 16 threads, since a machine with a GPU has the cores. No device is used."""

import os
import statistics

from harness.server import Server, steps_of, token_hash
from harness.shell import Word, say

from .trials import LONG_PROMPT, Bench, Lap, Result

THREAD_COUNTS = (2, 4, 8, 16)


def lap(bench: Bench, threads: int, flags: list[Word]) -> Lap:
    on_the_cpu: list[Word] = ["-dev", "none", "--no-repack", "-t", threads, "-c", 2304, "-np", 1]
    with Server([bench.server, "-m", bench.model, *on_the_cpu, *flags]) as server:
        # The first request warms the arena, or the page cache.
        server.generate(LONG_PROMPT[:64], 1)
        reply = server.generate(LONG_PROMPT[: bench.tokens * 2], max(2, bench.tokens // 8))
    timings = reply["timings"]
    return {
        "decode": timings["predicted_per_second"],
        "prefill": timings["prompt_per_second"],
        "hash": token_hash([steps_of(reply)]),
    }


def scale(bench: Bench) -> Result:
    """Stock's bits can depend on the threads, so each count is compared with its own."""
    mib = bench.expert_mib
    arms: dict[str, list[Word]] = {
        "stock": [],
        "resident": ["--expert-cache", "--no-expert-cache-warm"],
        "half": ["--expert-cache", "--no-expert-cache-warm", "--expert-cache-l2-mib", mib // 2],
    }
    result = Result({"cores": os.cpu_count(), "threads": {}})
    for threads in (count for count in THREAD_COUNTS if count <= max(2, os.cpu_count() or 1)):
        rounds = [{name: lap(bench, threads, flags) for name, flags in arms.items()} for _ in range(bench.rounds)]
        medians = {
            name: {phase: statistics.median(laps[name][phase] for laps in rounds) for phase in ("decode", "prefill")}
            for name in arms
        }
        say(f"{threads} threads: {medians}")
        result.record["threads"][threads] = medians
        if len({found["hash"] for laps in rounds for found in laps.values()}) > 1:
            result.problems.append(f"NOT EXACT: the output differs from stock's with {threads} threads")
    return result
