"""Decode with and without prefetch under L1, over RPC, with a quarter of Granite's experts in each tier.

With a number, the model is on a disk that is throttled to so many MB/s, which needs root.
"""

import contextlib
import statistics
import sys
import tempfile
from pathlib import Path

from places import GRANITE
from remote import Device, placement
from serving import cached
from throttled import slow_copy

QUARTER_MIB = 306
QUESTION = "A ferry leaves at ten past seven and takes fifty minutes. Plan a day on the island for two people."
ON, OFF = "--expert-cache-prefetch", "--no-expert-cache-prefetch"


def lap(model, wrapper, device, switch, tokens):
    flags = [*placement(device), "--expert-cache-l1-mib", QUARTER_MIB, switch]
    with cached(model, QUARTER_MIB, *flags, wrapper=wrapper) as server:
        rate = server.generate(QUESTION, tokens, n_probs=0)["timings"]["predicted_per_second"]
        stats = server.stats()
    print(
        switch, f"{rate:.2f} tokens/s, {stats['source']['bytes_read'] >> 20} MiB read,", stats["prefetch"], flush=True
    )
    return rate


with contextlib.ExitStack() as stack:
    model, wrapper, rounds, tokens = GRANITE, (), 5, 64
    if len(sys.argv) > 1:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model, wrapper, throttle = stack.enter_context(slow_copy(GRANITE, scratch))
        throttle(int(sys.argv[1]))
        rounds, tokens = 2, 24
    device = stack.enter_context(Device(threads=2))
    ratios = []
    for number in range(rounds):
        rates = {switch: lap(model, wrapper, device, switch, tokens) for switch in [(ON, OFF), (OFF, ON)][number % 2]}
        ratios.append(rates[ON] / rates[OFF])
    print(f"with prefetch: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
