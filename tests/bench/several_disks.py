"""Decode from several disks at once, each a loop device that the kernel throttles. It needs root.

With arguments, it runs only those cases: spread, uneven, vanish or restart.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from command import report
from places import CACHE, GRANITE
from serving import cached
from story import Story, show
from throttled import slow_copy, slow_disk, unplug

ROUNDS = 5
ARENA_MIB = 600


def server(model, wrapper, *folders):
    flags = [word for folder in folders for word in ("--expert-cache-ssd", folder)]
    return cached(model, ARENA_MIB, *flags, wrapper=wrapper)


def race(servers, count, once_running=lambda: None):
    """Each one's tokens a second in each round. All generate the same tokens, and take turns."""
    with contextlib.ExitStack() as running:
        stories = [Story(running.enter_context(each)) for each in servers]
        for story in stories:
            story.go_on(4)
        once_running()
        speeds = {story: [] for story in stories}
        for round_ in range(ROUNDS):
            for story in stories[:: -1 if round_ % 2 else 1]:
                speeds[story].append(story.go_on(count))
        for story in stories:
            assert story.tokens == stories[0].tokens
            disks = story.server.stats()["disks"]
            shares = [f"{disk['bytes_read'] >> 20} MiB at {disk['bytes_per_second'] / 1e6:.0f} MB/s" for disk in disks]
            print("  read", ", ".join(shares), flush=True)
        return speeds.values()


def warmed_disk(undo, model, scratch, rate):
    scratch.mkdir()
    folder, throttle = undo.enter_context(slow_disk(scratch))
    report("cache", "warm", folder, model, "--mib", 1300)
    throttle(rate)
    return folder


def spread(model, wrapper, throttle, scratch):
    with contextlib.ExitStack() as undo:
        second = warmed_disk(undo, model, scratch / "second", 100)
        third = warmed_disk(undo, model, scratch / "third", 17)
        throttle(100)
        one, two, three = race([server(model, wrapper, *folders) for folders in ([], [second], [second, third])], 10)
    show("two disks at 100 MB/s, against one", one, two)
    show("with a third at 17 MB/s, against two", two, three)


def uneven(model, wrapper, throttle, scratch):
    with contextlib.ExitStack() as undo:
        tier = warmed_disk(undo, model, scratch / "tier", 80)
        throttle(120)
        speeds = race([server(model, wrapper), server(model, wrapper, tier)], 10)
    show("a tier at 80 MB/s and the model at 120 MB/s, against the model alone", *speeds)


def vanish(model, wrapper, throttle, scratch):
    with contextlib.ExitStack() as undo:
        tier = warmed_disk(undo, model, scratch / "tier", 100)
        throttle(100)
        speeds = race([server(model, wrapper), server(model, wrapper, tier)], 6, lambda: unplug(tier))
    show("after the second of two disks is unplugged, against one", *speeds)


def restart(model, wrapper, throttle, scratch):
    folder = scratch / "whole"
    report("cache", "warm", folder, model)
    os.sync()
    for rate in (110, 17):
        throttle(rate)
        first = {"straight": [], "tiered": []}
        later = {"straight": [], "tiered": []}
        for round_ in range(ROUNDS):
            for arm in sorted(first, reverse=round_ % 2):
                with server(model, wrapper, folder) if arm == "tiered" else server(GRANITE, wrapper) as running:
                    story = Story(running)
                    first[arm].append(story.go_on(64))
                    later[arm].append(story.go_on(64))
        show(f"the model at {rate} MB/s, after a restart, against straight from the SSD", *first.values())
        show("  the next 64 tokens, with most entries past their SHA-256", *later.values())


CASES = {case.__name__: case for case in (spread, uneven, vanish, restart)}

for case in [CASES[name] for name in sys.argv[1:] or CASES]:
    with tempfile.TemporaryDirectory(dir=CACHE) as name, slow_copy(GRANITE, Path(name)) as source:
        case(*source, Path(name))
