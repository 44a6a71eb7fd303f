"""Granite on a shared machine: fast neighbours, a second server, a touched file on a slow disk, and a stop. It needs root."""

import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from control_group import limited_to
from granite import granite
from serving import cached, prompt
from throttled import slow_copy

MODEL = granite("Q4_K_M")
FLAGS = ("-c", 512)
QUESTION = "Explain how a canal lock works, step by step."
LONG_PROMPT = prompt(480, vocabulary=49000)


def arena_mib(server):
    return server.stats()["l2"]["allocated_bytes"] >> 20


def timed(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def neighbours():
    """Each takes 450 MiB of an 800 MiB limit, during a long prompt."""
    for rate in (500, 1000, 2000, 100_000):
        with limited_to(800) as group, cached(MODEL, None, *FLAGS, wrapper=group.wrapper) as server:
            expected = server.complete(LONG_PROMPT, 2)
            before = arena_mib(server)
            with group.neighbour(rate) as neighbour, ThreadPoolExecutor() as pool:
                reply = pool.submit(server.complete, LONG_PROMPT, 2)
                time.sleep(0.5)
                seconds = timed(lambda neighbour=neighbour: neighbour.resize(450))
                assert reply.result() == expected
                print(f"a neighbour at {450 / seconds:.0f} MiB/s: {before} -> {arena_mib(server)} MiB", flush=True)


def keep_busy(server, stop):
    while not stop.is_set():
        server.complete(QUESTION, 16)


def watch(title, servers, busy, seconds):
    stop = threading.Event()
    sizes = []
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(keep_busy, server, stop) for server in busy]
        for _ in range(seconds // 5):
            time.sleep(5)
            sizes.append("/".join(str(arena_mib(server)) for server in servers))
        stop.set()
        for worker in workers:
            worker.result()
    print(f"{title}, MiB every 5 s: {' '.join(sizes)}", flush=True)


def two_servers():
    with limited_to(800) as group, cached(MODEL, None, *FLAGS, "-t", 1, wrapper=group.wrapper) as first:
        first.complete(QUESTION, 16)
        with cached(MODEL, None, *FLAGS, "-t", 1, wrapper=group.wrapper) as second:
            watch("both busy", [first, second], [first, second], 50)
            watch("the second busy", [first, second], [second], 60)


def touch():
    with (
        tempfile.TemporaryDirectory() as scratch,
        slow_copy(MODEL, Path(scratch)) as (model, wrapper, throttle),
        cached(model, 600, *FLAGS, wrapper=wrapper) as server,
    ):
        server.complete(LONG_PROMPT, 2)
        server.complete(QUESTION, 4)
        throttle(17)

        def pace(seed):
            before = server.stats()["source"]["bytes_read"]
            seconds = timed(lambda: server.complete(prompt(1, seed, vocabulary=49000), 4))
            megabytes = (server.stats()["source"]["bytes_read"] - before) / 1e6
            return f"{seconds:.1f} s for {megabytes:.0f} MB"

        print(f"a request at 17 MB/s: {pace(1)}", flush=True)
        os.utime(model)
        print(f"the first after touch: {pace(2)}; the next: {pace(3)}", flush=True)


def stop():
    with tempfile.TemporaryDirectory() as scratch, slow_copy(os.devnull, Path(scratch)) as (file, wrapper, throttle):
        throttle(50, "write")
        with cached(MODEL, None, *FLAGS, "--expert-cache-ssd", file.parent, wrapper=wrapper) as server:
            server.complete(LONG_PROMPT, 2)
            resident = server.stats()["l2"]["resident"]
            seconds = timed(server.stop)
        parked = len(list(file.parent.glob("*/*/*.expert")))
        print(f"SIGTERM with an SSD at 50 MB/s: {seconds:.1f} s, {parked} of {resident} experts parked", flush=True)


for name in sys.argv[1:] or ["neighbours", "two_servers", "touch", "stop"]:
    globals()[name]()
