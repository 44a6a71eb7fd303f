"""The SSD tier over a source that the kernel throttles."""

import tempfile
from pathlib import Path

from places import CACHE, GRANITE
from serving import cached
from story import Story, show
from throttled import slow_copy

ROUNDS = 3
# 35% of the experts.
SHARE_MIB = 428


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
