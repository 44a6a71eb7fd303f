"""One pass against a micro-batch at a time. Name a case: slow, longest, resident, or large MODEL."""

import re
import sys
import tempfile
from pathlib import Path

from places import CACHE, GRANITE, ROOT
from serving import cached, prompt, steps_of, stock
from throttled import slow_copy

ARMS = {"one pass": "--expert-cache-one-pass", "by micro-batch": "--no-expert-cache-one-pass"}
MIB = 2**20


def manual(server, length):
    """The project's own manual is the prompt."""
    text = "\n".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    return server.ok("/tokenize", {"content": text})["tokens"][:length]


def peak_mib(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) // 1024


def first_token(server, title, tokens):
    reply = server.generate(tokens, 1)
    stats = server.stats()
    read = stats["source"]["bytes_read"]
    print(
        f"{title}, {len(tokens)} tokens: {reply['timings']['prompt_ms'] / 1000:.1f} s, of which"
        f" {stats['stall_seconds']:.1f} waiting; {read / MIB:.0f} MiB read,"
        f" {read / stats['source']['expert_bytes']:.2f} times the experts; peak {peak_mib(server)} MiB",
        flush=True,
    )
    return steps_of(reply)


def race(model, mib, length, rounds, tokens_for=manual, wrapper=()):
    """Each run has a cold arena. Returns the one answer that they all gave."""
    answers = []
    for round_ in range(rounds):
        for arm in sorted(ARMS, reverse=round_ % 2):
            with cached(model, mib, "-c", length + 256, ARMS[arm], wrapper=wrapper) as server:
                answers.append(first_token(server, arm, tokens_for(server, length)))
    assert all(answer == answers[0] for answer in answers)
    return answers[0]


def slow():
    with tempfile.TemporaryDirectory(dir=CACHE) as name, slow_copy(GRANITE, Path(name)) as (model, wrapper, throttle):
        throttle(110)
        answer = race(model, 400, 3105, 2, wrapper=wrapper)
    with stock(GRANITE, "-c", 3105 + 256) as server:
        assert server.complete(manual(server, 3105), 1) == answer


def longest():
    race(GRANITE, 400, 8192, 1)


def resident():
    race(GRANITE, 1300, 1100, 3)


def large(model):
    race(model, 4000, 2048, 1, lambda _, length: prompt(length, vocabulary=150_000))


CASES = {"slow": slow, "longest": longest, "resident": resident, "large": large}
CASES[sys.argv[1]](*sys.argv[2:])
