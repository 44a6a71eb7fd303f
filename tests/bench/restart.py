"""Tokens computed, and the time to the first token, for a long conversation's next turn after a restart."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from places import CACHE, GRANITE, ROOT
from serving import cached, completion_request, steps_of

ROUNDS = 3
ARENA_MIB = 400
OPENING_TOKENS = 3000
QUESTION = "\n\nIn one sentence, what is all of this about?"


def server(*flags):
    return cached(GRANITE, ARENA_MIB, "-c", 4096, *flags)


def first_token(running, text):
    """The figures, and the token's probabilities."""
    before = running.stats()["source"]["bytes_read"]
    start = time.monotonic()
    reply = running.ok("/completion", completion_request(text, 1, cache_prompt=True))
    seconds = time.monotonic() - start
    read = running.stats()["source"]["bytes_read"] - before
    return (reply["timings"]["prompt_n"], seconds, read / 2**20), steps_of(reply)


def one_round(folder):
    manual = "".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))
    figures = {}
    with server("--expert-cache-prompts", folder) as running:
        opening = running.ok("/tokenize", {"content": manual})["tokens"][:OPENING_TOKENS]
        reply = running.generate(opening, 16, cache_prompt=True, return_tokens=True)
        text = opening + reply["tokens"] + running.ok("/tokenize", {"content": QUESTION})["tokens"]
        # A second name keeps the opening's entry, which the next turn's will replace.
        while not (written := list(folder.rglob("*.prompt"))):
            time.sleep(0.1)
        os.link(written[0], folder / "opening")
        figures["never stopped"], truth = first_token(running, text)
    for entry in folder.rglob("*.prompt"):
        entry.unlink()
    (folder / "opening").rename(written[0])
    print(f"{len(text)} tokens, and an entry of {written[0].stat().st_size / 2**20:.0f} MiB", flush=True)

    with server("--expert-cache-prompts", folder) as running:
        figures["restarted"], steps = first_token(running, text)
    assert steps == truth
    with server() as running:
        figures["restarted without the flag"], _ = first_token(running, text)
    return figures


rounds = []
for _ in range(ROUNDS):
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        rounds.append(one_round(Path(name)))
for arm in rounds[0]:
    tokens, seconds, mib = zip(*(figures[arm] for figures in rounds), strict=True)
    spread = f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
    print(f"{arm}: {max(tokens)} tokens computed, {spread}, {statistics.median(mib):.0f} MiB of experts read")
