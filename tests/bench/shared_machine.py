"""Granite on a shared machine: neighbours, a second server, a slow disk, and a stop. It needs root."""

import contextlib
import itertools
import math
import mmap
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from control_group import busy_cores, limited_to
from granite import granite
from page_cache import bytes_from_disk, evict, load
from paired import ratio_and_interval
from places import HOST
from plugin import PluginServer
from serving import Server, cached, prompt, stock
from throttled import slow_copy

MODEL = granite("Q4_K_M")
FLAGS = ("-c", 512)
QUESTION = "Explain how a canal lock works, step by step."
LONG_PROMPT = prompt(480, vocabulary=49000)
HOSTS = {"patched": cached, "plug-in": PluginServer}
REQUESTS = {"idle": None, "decoding": (QUESTION, 24), "in a prompt": (LONG_PROMPT[:96], 1)}
RUNS = int(os.environ.get("RUNS", "50"))


def start_stock(model, _, *flags, **options):
    return stock(model, *flags, **options)


SERVERS = {"stock": start_stock, **HOSTS}


def arena_mib(server):
    return server.stats()["l2"]["allocated_bytes"] >> 20


def timed(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def survives(start, limit_mib, request, expected):
    """A wrong answer is an error."""
    with limited_to(limit_mib) as group, group.greedy_neighbour() as neighbour, ThreadPoolExecutor() as pool:
        server = start(evict(MODEL), None, *FLAGS, wrapper=group.wrapper).__enter__()
        try:
            assert server.complete(QUESTION, 4) == expected[0]
            with busy_cores():
                reply = pool.submit(server.complete, *request) if request else None
                # By then a decoding server has cut its offer to what it can afford.
                time.sleep(1 if request == REQUESTS["decoding"] else 0.2)
                neighbour.resize(limit_mib // 2)
            assert (reply.result() if reply else server.complete(QUESTION, 4)) == expected[1]
        except Exception:
            time.sleep(0.5)
            if server.process.poll() is None and neighbour.process.poll() is None:
                raise
            return False
        finally:
            server.stop()
    return True


def greedy_neighbour():
    """It takes half of a limit of 600 or 900 MiB at once, in huge pages, while every core is busy."""
    with stock(MODEL, *FLAGS) as server:
        first = server.complete(QUESTION, 4)
        answers = {work: server.complete(*request) if request else first for work, request in REQUESTS.items()}
    for (host, start), (work, request) in itertools.product(HOSTS.items(), REQUESTS.items()):
        limits = itertools.islice(itertools.cycle([600, 900]), RUNS)
        kills = sum(not survives(start, limit, request, (first, answers[work])) for limit in limits)
        print(f"{host}, {work}: {kills} kills in {RUNS} runs", flush=True)


def mapping_neighbour():
    """It goes 300 times through a mapped file of 200 MiB, beside an idle server in 600 MiB."""
    results = {name: [] for name in SERVERS}
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"x" * (200 << 20))
        for _, (name, start) in itertools.product(range(5), SERVERS.items()):
            with limited_to(600) as group, start(evict(MODEL), None, *FLAGS, wrapper=group.wrapper) as server:
                server.complete(QUESTION, 4)
                time.sleep(3)
                results[name].append(group.scan_mapped(evict(file.name), times=300))
    for name, runs in results.items():
        seconds, from_disk = map(statistics.median, zip(*runs, strict=True))
        print(f"beside {name}: {seconds:.2f} s, {from_disk >> 20} MiB from the disk", flush=True)


def cached_start():
    """From the start to the end of 32 tokens, with the model in the page cache, on a 100 MB/s disk."""
    arms = [("stock", None), *itertools.product(HOSTS, [None, 300])]
    results = {arm: [] for arm in arms}
    with tempfile.TemporaryDirectory() as scratch, slow_copy(MODEL, Path(scratch)) as (model, wrapper, throttle):
        throttle(100)
        for _, (name, mib) in itertools.product(range(5), arms):
            load(model)
            # A hypervisor may have taken back the pages that are free, and is slow to return them.
            mmap.mmap(-1, 1500 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
            started = time.monotonic()
            with SERVERS[name](model, mib, *FLAGS, wrapper=wrapper) as server:
                server.complete(QUESTION, 32)
                results[name, mib].append((time.monotonic() - started, bytes_from_disk(server)))
    for (name, mib), runs in results.items():
        seconds, from_disk = map(statistics.median, zip(*runs, strict=True))
        print(f"{name}, arena {mib or 'auto'}: {seconds:.2f} s, {from_disk >> 20} MiB from the disk", flush=True)


def race_with_base(limit_mib):
    """The logarithm of our speed over the base's. Two warm servers take turns, each under a limit of its own."""
    with contextlib.ExitStack() as stack:
        servers = {}
        for name, programs in random.sample([("base", Path(os.environ["BASE"])), ("ours", HOST)], k=2):
            group = stack.enter_context(limited_to(limit_mib))
            server = Server(programs, evict(MODEL), "--expert-cache", *FLAGS, wrapper=group.wrapper)
            servers[name] = stack.enter_context(server)
            server.complete(QUESTION, 24)
        logs = []
        for _ in range(10):
            order = random.sample(list(servers), k=2)
            timings = {name: servers[name].generate(QUESTION, 12, n_probs=0)["timings"] for name in order}
            logs.append(math.log(timings["base"]["predicted_ms"] / timings["ours"]["predicted_ms"]))
        print(f"  {math.exp(statistics.mean(logs)):.3f}, with {servers['ours'].stats()['memory']}", flush=True)
        return statistics.mean(logs)


def no_pressure():
    """Decode against the patched host in the folder $BASE, over ten pairs of servers."""
    for limit_mib in (600, 8000):
        logs = [race_with_base(limit_mib) for _ in range(10)]
        ratio, low, high = ratio_and_interval(logs)
        print(f"in {limit_mib} MiB: {ratio:.3f} ({low:.3f} to {high:.3f}) of the base's speed", flush=True)


def calls_during(server, work):
    """How often the server makes each system call meanwhile. It needs strace."""
    trace = ["strace", "--follow-forks", "--summary-only", "--summary-columns=name,calls", "-p", server.process.pid]
    with subprocess.Popen(list(map(str, trace)), stderr=subprocess.PIPE, text=True) as strace:
        time.sleep(0.5)
        work()
        strace.send_signal(signal.SIGINT)
        rows = [line.split() for line in strace.stderr]
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdigit()}


def system_calls():
    """For each decoded token, here and in the patched host in the folder $BASE."""
    tokens = 200
    for limit_mib, programs in itertools.product((600, 8000), (Path(os.environ["BASE"]), HOST)):
        with (
            limited_to(limit_mib) as group,
            Server(programs, evict(MODEL), "--expert-cache", *FLAGS, wrapper=group.wrapper) as server,
        ):
            server.complete(QUESTION, tokens)
            calls = calls_during(server, lambda: server.generate(QUESTION, tokens, n_probs=0))
        commonest = sorted(calls, key=calls.get, reverse=True)[:8]
        counts = ", ".join(f"{name} {calls[name] / tokens:.1f}" for name in commonest)
        print(f"{programs} in {limit_mib} MiB: {counts}", flush=True)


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


for name in sys.argv[1:] or ["greedy_neighbour", "mapping_neighbour", "cached_start", "two_servers", "touch", "stop"]:
    globals()[name]()
