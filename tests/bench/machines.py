"""Granite on one, two and three machines. Each has a network namespace, a memory limit and a 100 MB/s disk. It needs root.

usage: machines.py TOKENS
"""

import contextlib
import json
import math
import os
import random
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from control_group import limited_to
from page_cache import evict
from paired import ratio_and_interval
from places import CACHE, COMMAND, GRANITE, HOST
from relay import Relay
from remote import Worker
from serving import TypedServer
from throttled import run, slow_copy, slow_disk

ARENA_MIB = 367  # 30% of the experts
MEMORY_MIB = 800
# Each arm is idle while the others run, and the kernel would take an elastic arena's pages meanwhile.
FIXED = "--no-expert-cache-elastic"
DISK_MB_PER_SECOND = 100
TOPICS = ["the tides", "how bread rises", "the fall of Rome", "hash tables", "the monsoon", "why leaves turn red"]
TOKENS = int(sys.argv[1])


@contextlib.contextmanager
def namespace(number):
    """Its address, and a wrapper that runs a program in it."""
    name, near, far = f"expert-arena-{number}", f"ea-near{number}", f"ea-far{number}"
    run("ip", "netns", "add", name)
    try:
        run("ip", "link", "add", near, "type", "veth", "peer", "name", far, "netns", name)
        for inside, link, end in (((), near, 1), (("-n", name), far, 2)):
            run("ip", *inside, "address", "add", f"192.0.2.{4 * number + end}/30", "dev", link)
            run("ip", *inside, "link", "set", link, "up")
        yield f"192.0.2.{4 * number + 2}", ["nsenter", f"--net=/run/netns/{name}"]
    finally:
        run("ip", "netns", "delete", name)


class Machines:
    """The first is the server's."""

    def __init__(self, stack, scratch):
        first, self.throttled, throttle = stack.enter_context(slow_copy(GRANITE, scratch))
        self.models = [first]
        self.throttles = [throttle]
        for number in (1, 2):
            (scratch / str(number)).mkdir()
            folder, throttle = stack.enter_context(slow_disk(scratch / str(number)))
            self.models.append(evict(Path(shutil.copyfile(GRANITE, folder / "model.gguf"))))
            self.throttles.append(throttle)
        for throttle in self.throttles:
            throttle(DISK_MB_PER_SECOND)
        self.stack = stack
        self.networks = (stack.enter_context(namespace(number)) for number in range(8))

    def limits(self):
        return [*self.throttled, *self.stack.enter_context(limited_to(MEMORY_MIB)).wrapper]

    def serve(self, count, delay_s=None):
        """The server, and the relays that stand before its workers if there is a delay."""
        ends = []
        for model in self.models[1:count]:
            host, inside = next(self.networks)
            worker = Worker(model, ARENA_MIB, FIXED, "-t", 2, host=host, wrapper=[*self.limits(), *inside])
            ends.append(self.stack.enter_context(worker))
        if delay_s is not None:
            ends = [self.stack.enter_context(Relay(worker, delay_s)) for worker in ends]
        words = [*self.limits(), COMMAND, "serve", self.models[0], "--programs", HOST, "-c", 1024, FIXED]
        if ends:
            words += ["--rpc", ",".join(end.address for end in ends)]
        return self.stack.enter_context(TypedServer([*words, "--expert-cache-l2-mib", ARENA_MIB])), ends


def decode_rate(server, topic, tokens):
    return server.generate(f"An essay on {topic}.", tokens, n_probs=0)["timings"]["predicted_per_second"]


def cost_of_a_token(server, relay):
    costs = []
    for tokens in (1, 1, 21):
        before = relay.bytes, relay.round_trips
        server.generate([5], tokens, n_probs=0)
        costs.append((relay.bytes - before[0], relay.round_trips - before[1]))
    return [(longer - shorter) / 20 for shorter, longer in zip(costs[1], costs[2], strict=True)]


# The first machine gets a namespace too, so that these addresses can never hide any on the real network.
if "IS_UNSHARED" not in os.environ:
    os.execvpe("unshare", ["unshare", "--net", *sys.orig_argv], os.environ | {"IS_UNSHARED": "1"})
run("ip", "link", "set", "lo", "up")

with tempfile.TemporaryDirectory(dir=CACHE) as scratch, contextlib.ExitStack() as stack:
    machines = Machines(stack, Path(scratch))
    arms = {"one": machines.serve(1), "two": machines.serve(2), "three": machines.serve(3)}
    arms["two, with 1 ms each way"] = machines.serve(2, 0.001)
    rates = {name: [] for name in arms}
    for name, (server, _) in arms.items():
        decode_rate(server, "the phases of the moon", 16)
        print(name, json.dumps([machine["layers"] for machine in server.stats().get("machines", [])]))
    for topic in TOPICS:
        for name in random.sample(list(arms), len(arms)):
            rates[name].append(decode_rate(arms[name][0], topic, TOKENS))
    for name, base in [("two", "one"), ("three", "one"), ("two, with 1 ms each way", "two")]:
        logs = [math.log(ours / theirs) for ours, theirs in zip(rates[name], rates[base], strict=True)]
        ratio = "{:.2f}x ({:.2f} to {:.2f})".format(*ratio_and_interval(logs))
        print(
            f"{name}: {statistics.median(rates[name]):.2f} tokens/s, {ratio} of {base}'s {statistics.median(rates[base]):.2f}"
        )
    server, (relay,) = arms["two, with 1 ms each way"]
    print("a token takes {:.0f} bytes and {:.1f} round trips".format(*cost_of_a_token(server, relay)))
