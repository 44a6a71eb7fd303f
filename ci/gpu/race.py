"""Races what users get against stock, with the same device memory."""

import os
import re
import statistics
import tempfile
from dataclasses import dataclass

from harness import player
from harness.server import Prompt, Server, token_hash
from harness.shell import Failure, Word, output, say

from .trials import CONTEXT, LONG_PROMPT, Bench, Lap, Result

# For a real model. Each is longer than the 32 tokens that upstream's cache would take as decode.
TEXTS: list[Prompt] = [
    (
        "A lighthouse keeper writes to her brother about the winter, the supply boat that did not come, and the bird that "
        "she nursed in the lamp room. Write her letter, and keep it warm and plain."
    ),
    (
        "Write a C function that reverses a singly linked list in place, then explain why it needs no extra memory, and "
        "say which three inputs you would test it with first and what each could reveal."
    ),
]
PROMPT_TOKENS = 40
HASHED_TOKENS = 16
# How many times as fast as its rival an arm must decode, on a GPU.
TARGETS = {("serve", "stock"): 1.0, ("l1", "upstream-cache"): 1.3}
OTHER_PAIRS = [("plug-in", "stock"), ("l1", "stock"), ("serve", "resident")]
# Two runs of one arm can differ by so much.
NOISE = 0.03


@dataclass
class Arm:
    command: list[Word]
    # Its output must be that arm's, unless it has chosen an L1, which computes more on the device.
    equals: str | None = None


def fit_target_leaving(bench: Bench, mib: int) -> int:
    """The `--fit-target` at which the device has room for so many MiB of experts, by llama.cpp's own estimate."""
    command: list[Word] = [bench.server, "-m", bench.model, *CONTEXT, "-cmoe", "--no-warmup", "-lv", 4]
    with Server(command, os.environ | bench.device) as server:
        found = re.search(r"projected to use (\d+) MiB of device memory vs. (\d+) MiB", server.log)
    if not found or int(found[2]) < int(found[1]) + mib:
        raise Failure(f"the device does not say that it has room for {mib} MiB of experts")
    return int(found[2]) - int(found[1]) - mib


def arms_for(bench: Bench, mib: int) -> dict[str, Arm]:
    # Beside a real GPU, stock does not repack either.
    shared: list[Word] = [*CONTEXT, "--no-repack"] if bench.is_rpc else CONTEXT
    stock: list[Word] = [bench.server, "-m", bench.model, *shared]
    command = bench.programs / "expert-arena"
    cached: list[Word] = [*stock, "-ngl", 99, "-cmoe", "--fit", "off"]
    l1: list[Word] = ["--expert-cache", "--expert-cache-l1-mib", mib]
    if bench.is_rpc:
        l1.append("--no-expert-cache-prefill")
    return {
        "serve": Arm([command, "serve", bench.model, "--programs", bench.programs, "--", *shared], equals="stock"),
        "stock": Arm(stock),
        "plug-in": Arm([command, "run", *stock]),
        "l1": Arm([*cached, *l1], equals="upstream-cache"),
        # Without a mapping, upstream keeps its experts in pinned memory.
        "upstream-cache": Arm([*cached, "--moe-cache-mib", mib, "-lm", "none"]),
        "resident": Arm([*stock, "-ngl", 99, "--fit", "off"]),
    }


def prompts_for(bench: Bench) -> list[Prompt]:
    if bench.played is None:
        return TEXTS
    return [player.tokens(bench.played, PROMPT_TOKENS, start) for start in (0, player.steps_in(bench.played) // 2)]


def lap(bench: Bench, arm: Arm, variables: dict[str, str]) -> Lap:
    """Timed requests ask for no probabilities, which cost a sort of the vocabulary for each token."""
    prompts = prompts_for(bench)
    long_prompt = player.tokens(bench.played, bench.tokens * 7) if bench.played else LONG_PROMPT[: bench.tokens * 7]
    with Server(arm.command, os.environ | variables) as server:
        # This reads the model, and has L2 pinned.
        for _ in range(2):
            server.generate(long_prompt, 1, n_probs=0)
        replies = [server.generate(prompt, bench.tokens, n_probs=0, return_tokens=True) for prompt in prompts]
        status, stats = server.call("/expert-cache")
        long_reply = server.generate(long_prompt, 1, n_probs=0)
        answer = token_hash([server.complete(prompts[0], HASHED_TOKENS)])
    l1 = stats.get("l1") if status == 200 else None
    decode_ms = sum(reply["timings"]["predicted_ms"] for reply in replies)
    expected = player.tokens(bench.played, bench.tokens, PROMPT_TOKENS) if bench.played else replies[0]["tokens"]
    return {
        # Each reply's first token comes out of its prompt's batch.
        "decode": 1000 * len(replies) * (bench.tokens - 1) / decode_ms,
        "prefill": long_reply["timings"]["prompt_per_second"],
        "l1": l1,
        "hash": answer,
        "follows_its_routes": replies[0]["tokens"] == expected,
    }


def median_ratio(ours: list[Lap], theirs: list[Lap], phase: str) -> float:
    return float(statistics.median(own[phase] / other[phase] for own, other in zip(ours, theirs, strict=True)))


def differing_outputs(arms: dict[str, Arm], laps: dict[str, list[Lap]]) -> list[str]:
    problems = []
    for name, arm in arms.items():
        first = laps[name][0]
        has_chosen_l1 = name == "serve" and first["l1"] is not None
        if not all(found["follows_its_routes"] for found in laps[name]):
            problems.append(f"NOT EXACT: {name} does not give the model's own tokens")
        elif any(found["hash"] != first["hash"] for found in laps[name]):
            problems.append(f"NOT EXACT: the output of {name} differs between rounds")
        elif arm.equals and not has_chosen_l1 and first["hash"] != laps[arm.equals][0]["hash"]:
            problems.append(f"NOT EXACT: the output of {name} differs from that of {arm.equals}")
    return problems


def missed_targets(laps: dict[str, list[Lap]]) -> list[str]:
    problems = []
    for (name, rival), target in TARGETS.items():
        ratio = median_ratio(laps[name], laps[rival], "decode")
        if ratio < target * (1 - NOISE):
            problems.append(f"TOO SLOW: {name} decodes at {ratio:.2f}x {rival}, and the target is {target}x")
    return problems


def check_gpu(bench: Bench, variables: dict[str, str]) -> None:
    """So that `serve` has a race to go by."""
    command: list[Word] = [
        bench.programs / "expert-arena",
        "doctor",
        "--gpu",
        bench.model,
        "--programs",
        bench.programs,
    ]
    say(output(*command, env=os.environ | variables))


def race(bench: Bench, percent: int) -> Result:
    """With room on the device for that share of the experts. Ratios are medians over interleaved rounds."""
    mib = bench.expert_mib * percent // 100
    arms = arms_for(bench, mib)
    laps: dict[str, list[Lap]] = {name: [] for name in arms}
    order = list(arms)
    with tempfile.TemporaryDirectory() as cache:
        variables = bench.device | {
            "LLAMA_ARG_FIT_TARGET": str(fit_target_leaving(bench, mib)),
            "EXPERT_ARENA_CACHE": cache,
        }
        check_gpu(bench, variables)
        for _ in range(bench.rounds):
            for name in order:
                found = lap(bench, arms[name], variables)
                laps[name].append(found)
                say(f"{percent}%, {name}: decode {found['decode']:.1f}, prefill {found['prefill']:.0f}")
            order.reverse()
    ratios = {
        f"{name}/{rival}": {phase: median_ratio(laps[name], laps[rival], phase) for phase in ("decode", "prefill")}
        for name, rival in [*TARGETS, *OTHER_PAIRS]
    }
    say(f"{percent}%: {ratios}")
    problems = differing_outputs(arms, laps)
    # The RPC device is this same CPU, so its speed says nothing about a GPU's.
    if not bench.is_rpc:
        problems += missed_targets(laps)
    return Result({"device_mib": mib, "ratios": ratios, "laps": laps}, problems)
