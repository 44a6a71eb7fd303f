"""Granite under `fast` with 40% of its experts cached: its own drafts against none.

usage: drafts.py [MB_PER_SECOND [TOKENS]]    A rate throttles the disk, and needs root.
"""

import contextlib
import math
import sys
import tempfile
from pathlib import Path

from page_cache import evict
from paired import ratio_and_interval
from places import GRANITE, ROOT
from serving import cached
from throttled import slow_copy

ARENA_MIB = 490
EDITS = [
    ("ci/harness/shell.py", "rename the function `say` to `tell`"),
    ("ci/release/wine.py", "rename the variable `prefix` to `home`"),
    ("ci/harness/rpc.py", "rename the class `RpcDevice` to `Worker`"),
    ("src/tier/device/ring.rs", "rename `buffer_bytes` to `width`"),
    ("src/tier/device/fences.rs", "rename `Generation` to `Epoch`"),
    ("src/host/base/backends.cpp", "rename the parameter `device` to `unit`"),
    ("ci/tools.sh", "rename the function `alone` to `locked`"),
    (".github/workflows/release.yml", "change the Rust version to 1.96.0"),
    ("docs/fast.md", 'write "quick" in place of "fast"'),
    ("Cargo.toml", "change the version to 0.2.0"),
]
TOPICS = [
    "a lighthouse keeper's winter",
    "how a canal lock works",
    "why lakes freeze from the top",
    "a market day in a mountain town",
    "the history of the bicycle",
    "keeping bees on a roof",
    "a night train across a border",
    "how bread rises",
    "learning the cello at fifty",
    "what tides do to a harbour",
]


def edit_request(path, change):
    text = (ROOT / path).read_text()[:700]
    return f"Here is a file:\n```\n{text}\n```\nPlease {change}. Reply with the whole file and nothing else."


def race(title, questions, servers, tokens):
    logs = []
    for number, question in enumerate(questions):
        chat = {"messages": [{"role": "user", "content": question}]}
        text = servers[0].ok("/apply-template", chat)["prompt"]
        order = servers if number % 2 else servers[::-1]
        replies = {server: server.generate(text, tokens, n_probs=0, return_tokens=True) for server in order}
        drafting, plain = (replies[server] for server in servers)
        assert drafting["tokens"] == plain["tokens"]
        logs.append(math.log(plain["timings"]["predicted_ms"] / drafting["timings"]["predicted_ms"]))
        accepted = f"{drafting['timings'].get('draft_n_accepted', 0)} of {drafting['timings'].get('draft_n', 0)}"
        print(
            f"  {math.exp(logs[-1]):.2f}x of {plain['timings']['predicted_per_second']:.1f}/s, {accepted} accepted",
            flush=True,
        )
    ratio, low, high = ratio_and_interval(logs)
    print(f"{title}: {ratio:.2f}x ({low:.2f} to {high:.2f})", flush=True)


def main(rate=0, tokens=128):
    with contextlib.ExitStack() as stack:
        model, wrapper = evict(GRANITE), []
        if rate:
            model, wrapper, throttle = stack.enter_context(
                slow_copy(GRANITE, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            )
        # Each server is idle while the other runs, and the kernel would take an elastic arena's pages meanwhile.
        flags = ["--expert-cache-kernel", "fast", "--cache-ram", 0, "--no-expert-cache-elastic"]
        arms = [cached(model, ARENA_MIB, *flags, *more, wrapper=wrapper) for more in ([], ["--spec-type", "none"])]
        servers = [stack.enter_context(arm) for arm in arms]
        if rate:
            throttle(rate)
        race("editing a file", [edit_request(*edit) for edit in EDITS], servers, tokens)
        race("prose", [f"Write a few paragraphs about {topic}." for topic in TOPICS], servers, tokens)


main(*map(int, sys.argv[1:]))
