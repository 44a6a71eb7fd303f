"""The server is as good a neighbour as the page cache. `ci/vm` also runs these as an ordinary user, with swap and without."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from control_group import busy_cores, limited_to, with_quota
from models import Shape, write_model
from page_cache import bytes_from_disk, evict, load
from places import COMMAND, HOST, STOCK
from plugin import PluginServer
from serving import TypedServer, cached, prompt, stock, wait_until

LIMIT_MIB = 320
REQUESTS = {"first": (prompt(40), 4), "decoding": (prompt(3, seed=1), 48), "prompt": (prompt(200, seed=2), 1)}
HOSTS = {"patched": cached, "plug-in": PluginServer}
HAS_SWAP = len(Path("/proc/swaps").read_text().splitlines()) > 1
both_hosts = pytest.mark.parametrize("start", HOSTS.values(), ids=HOSTS)
needs_swap = pytest.mark.skipif(not HAS_SWAP, reason="there is no swap")
needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one CPU")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """255 MiB of experts, which take little computing."""
    return write_model(tmp_path_factory.mktemp("wide") / "wide.gguf", Shape(layers=5, experts=256, top_k=4))


@pytest.fixture(scope="module")
def expected(model):
    with stock(model) as server:
        return {name: server.complete(*request) for name, request in REQUESTS.items()}


@pytest.fixture
def group():
    with limited_to(LIMIT_MIB) as group:
        yield group


@contextlib.contextmanager
def filling(group, start, model, expected, *flags):
    """A server that has answered once, and whose arena has taken most of the group's memory."""
    with start(evict(model), None, *flags, wrapper=group.wrapper) as server:
        assert server.complete(*REQUESTS["first"]) == expected["first"]
        assert group.anonymous_mib() > LIMIT_MIB * 0.6
        yield server


@contextlib.contextmanager
def stopped(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def wait_until_all_is_offered(server):
    def is_offered():
        stats = server.stats()
        return stats["memory"]["offered_bytes"] > 0.9 * stats["l2"]["allocated_bytes"]

    wait_until(is_offered)


def routes(server):
    return sum(server.stats()["l2"][count] for count in ("hits", "misses"))


@both_hosts
def test_the_kernel_takes_an_idle_arena_with_no_help_from_the_server(model, expected, group, start):
    with filling(group, start, model, expected) as server, group.greedy_neighbour() as neighbour:
        wait_until_all_is_offered(server)
        with stopped(server):
            neighbour.resize(LIMIT_MIB * 2 // 3)
            neighbour.resize(0)
        assert server.complete(*REQUESTS["first"]) == expected["first"]
        assert server.stats()["memory"]["lost_experts"] > 0


@pytest.mark.alone
@both_hosts
@pytest.mark.parametrize("work", ["decoding", "prompt"])
def test_a_greedy_neighbour_kills_no_busy_server(model, expected, group, start, work):
    with filling(group, start, model, expected) as server, group.greedy_neighbour() as neighbour:
        before = routes(server)
        with busy_cores(), ThreadPoolExecutor() as pool:
            reply = pool.submit(server.complete, *REQUESTS[work])
            wait_until(lambda: routes(server) > before)
            neighbour.resize(LIMIT_MIB // 2)
            assert reply.result() == expected[work]
        assert server.complete(*REQUESTS["first"]) == expected["first"]


@both_hosts
def test_a_neighbour_keeps_its_mapped_file_beside_an_idle_server(model, expected, group, start, tmp_path):
    mapped = tmp_path / "mapped"
    mapped.write_bytes(b"x" * ((LIMIT_MIB << 20) // 3))
    with filling(group, start, model, expected) as server:
        wait_until_all_is_offered(server)
        _, from_disk = group.scan_mapped(evict(mapped), times=10)
        assert from_disk < 2 * mapped.stat().st_size
        assert server.complete(*REQUESTS["first"]) == expected["first"]


def draft_for(server, tokens):
    assert server.generate(prompt(2), tokens, n_probs=0)["timings"]["draft_n"] > 0


@both_hosts
def test_a_mapped_draft_model_is_read_once(model, group, start, tmp_path):
    draft = write_model(tmp_path / "draft.gguf", Shape(layers=2, experts=0, top_k=0, expert_width=65536))
    flags = ("-md", evict(draft), "--spec-type", "draft-simple", "--spec-draft-n-max", 1, "--load-mode", "mmap")
    # With a larger batch, the draft's compute buffers alone would keep the arena small.
    flags += ("-ub", 8)
    with start(evict(model), None, *flags, wrapper=group.wrapper) as server:

        def besides_experts():
            return bytes_from_disk(server) - server.stats()["source"]["bytes_read"]

        draft_for(server, 3)
        before = besides_experts()
        draft_for(server, 6)
        assert besides_experts() - before < draft.stat().st_size / 4


@pytest.mark.full
def test_an_arena_does_not_grow_into_what_it_has_offered(model, expected, group):
    with filling(group, cached, model, expected) as server:
        wait_until_all_is_offered(server)
        sizes = []
        until = time.monotonic() + 6
        while time.monotonic() < until:
            assert server.complete(*REQUESTS["first"]) == expected["first"]
            sizes.append(server.stats()["l2"]["allocated_bytes"] >> 20)
        assert max(sizes) < LIMIT_MIB - 48 - (group.anonymous_mib() - sizes[-1]) + 8


@both_hosts
def test_a_model_in_the_page_cache_is_not_read_from_the_disk(model, expected, start):
    with start(load(model), 64) as server:
        assert "--load-mode dio" not in server.log
        server.complete(prompt(1), 1)
        from_disk = bytes_from_disk(server)
        assert server.complete(*REQUESTS["prompt"]) == expected["prompt"]
        assert bytes_from_disk(server) - from_disk < server.stats()["source"]["bytes_read"] / 10


@both_hosts
def test_a_model_on_the_disk_is_read_once_and_not_into_the_page_cache(model, expected, group, start):
    with start(evict(model), 64, wrapper=group.wrapper) as server:
        assert "--load-mode none" not in server.log
        server.complete(prompt(1), 1)
        cached_mib, from_disk, before = group.page_cache_mib(), bytes_from_disk(server), server.stats()["source"]
        assert server.complete(*REQUESTS["prompt"]) == expected["prompt"]
        wanted = server.stats()["source"]["bytes_read"] - before["bytes_read"]
        assert wanted <= bytes_from_disk(server) - from_disk < 1.15 * wanted
        assert group.page_cache_mib() - cached_mib < 8


@needs_swap
def test_what_has_gone_to_swap_is_not_taken_for_free_memory(model, expected, group):
    # The KV cache is the part that goes, and these short prompts bring little of it back.
    with filling(group, cached, model, expected, "-c", 32768) as server, group.greedy_neighbour() as neighbour:
        at_start = server.stats()["l2"]["allocated_bytes"]
        with stopped(server):
            neighbour.resize(LIMIT_MIB)
            neighbour.resize(0)
        until = time.monotonic() + 10
        while time.monotonic() < until:
            assert server.complete(*REQUESTS["first"]) == expected["first"]
        assert server.stats()["memory"]["swapped_bytes"] > 40 << 20
        assert server.stats()["l2"]["allocated_bytes"] < at_start + (24 << 20)


def advice_on_swap(model, group):
    """From the log, and from `doctor`."""
    with cached(model, None, wrapper=group.wrapper) as server:
        assert "ulimit" not in server.log
        logged = re.findall(r"swapped out .*; to prevent that, (.*)", server.log)
    doctor = subprocess.run([*group.wrapper, COMMAND, "doctor", "--json"], check=True, capture_output=True)
    problems = json.loads(doctor.stdout)["problems"]
    return logged, [problem["remedy"] for problem in problems if "swap" in problem["problem"]]


def test_the_log_and_doctor_give_the_same_advice_on_swap_until_it_is_followed(tiny, group):
    logged, diagnosed = advice_on_swap(tiny, group)
    assert logged == diagnosed and len(logged) == (1 if HAS_SWAP else 0)
    if logged and (group.path / "memory.swap.max").exists():
        (group.path / "memory.swap.max").write_text("0")
        assert advice_on_swap(tiny, group) == ([], [])


def threads_of(*command):
    """Those that the server takes, and whether the command says so."""
    with TypedServer([*command, "-lv", 4], {"EXPERT_ARENA_HOST": str(HOST)}) as server:
        threads = int(re.search(r"n_threads = (\d+)", server.log)[1])
        return threads, f"Added -t {threads}, as a CPU quota or an affinity mask" in server.log


@needs_two_cpus
@pytest.mark.parametrize("verb", ["serve", "run"])
def test_threads_follow_a_mask_and_a_quota_unless_they_are_given(tiny, verb):
    command = [COMMAND, verb, *([tiny, "--"] if verb == "serve" else [STOCK / "llama-server", "-m", tiny]), "-c", 256]
    masked = ["taskset", "-c", min(os.sched_getaffinity(0))]
    assert threads_of(*masked, *command) == (1, True)
    assert threads_of(*masked, *command, "-t", 2) == (2, False)
    with with_quota(1.5) as group:
        assert threads_of(*group.wrapper, *command) == (1, True)


def pages_by_node(server):
    lines = Path(f"/proc/{server.process.pid}/numa_maps").read_text().splitlines()
    interleaved = " ".join(line for line in lines if " interleave:" in line)
    return [sum(map(int, re.findall(rf" N{node}=(\d+)", interleaved))) for node in (0, 1)]


@pytest.mark.skipif(not Path("/sys/devices/system/node/node1").exists(), reason="there is one NUMA node")
def test_the_arena_is_interleaved_over_the_nodes_that_the_server_runs_on(model):
    with cached(model, 128) as server:
        pages = pages_by_node(server)
        assert sum(pages) * 4096 > 120 << 20 and min(pages) > 0.8 * max(pages)
        assert "L2 is interleaved over" in server.log
    with cached(model, 128, wrapper=["taskset", "-c", 0]) as server:
        assert pages_by_node(server) == [0, 0]
