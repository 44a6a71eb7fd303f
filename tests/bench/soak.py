"""Mixed requests for some minutes (30 unless given), beside a neighbour that comes and goes. The memory outside the
arena must be flat, no lease may leak, and answers must not change. It needs a memory control group."""

import random
import re
import sys
import tempfile
import time
from pathlib import Path

from control_group import limited_to
from models import Shape, write_model
from serving import cached, completion_request, prompt, wait_until

LIMIT_MIB = 400
MINUTES = int(sys.argv[1]) if len(sys.argv) > 1 else 30


def one_request(server, source):
    kind = source.randrange(4)
    seed = source.random()
    if kind == 0:
        server.complete(prompt(source.randint(1, 20), seed), source.randint(1, 96))
    elif kind == 1:
        server.complete(prompt(source.randint(100, 480), seed), 4, cache_prompt=True)
    elif kind == 2:
        server.ok("/completion", completion_request([prompt(source.randint(2, 90), seed + n) for n in range(4)], 16))
    else:
        with server.open("/completion", completion_request(prompt(60, seed), 64, stream=True)) as abandoned:
            abandoned.readline()


with tempfile.TemporaryDirectory() as scratch, limited_to(LIMIT_MIB) as group, group.neighbour() as neighbour:
    model = write_model(Path(scratch, "model.gguf"), Shape(layers=6, experts=64, top_k=4, expert_width=128))
    # The server's own prompt cache grows to its limit, so that is kept small.
    ssd = ["--expert-cache-ssd", Path(scratch, "ssd"), "--expert-cache-ssd-mib", 16]
    with cached(model, 16, "-np", 4, "-c", 2048, "-t", 1, "--cache-ram", 8, *ssd, wrapper=group.wrapper) as server:
        source = random.Random(1)
        started = time.monotonic()
        requests = 0
        canary = server.complete(prompt(9), 16, id_slot=0)
        for minute in range(1, MINUTES + 1):
            smallest = 16 << 20
            while time.monotonic() < started + 60 * minute:
                one_request(server, source)
                requests += 1
                if source.random() < 0.1:
                    # All but 30 MiB, which is less than any arena's margin.
                    neighbour.resize(0)
                    neighbour.resize(source.choice([0, LIMIT_MIB - 30 - group.anonymous_mib()]))
                smallest = min(smallest, server.stats()["l2"]["allocated_bytes"])
                time.sleep(2 * source.random())
            wait_until(lambda: not any(slot["is_processing"] for slot in server.ok("/slots")))
            kib = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
            l2 = server.stats()["l2"]
            outside = int(kib) / 1024 - l2["allocated_bytes"] / 2**20
            memory = f"{outside:.1f} MiB outside the arena, whose least size was {smallest / 2**20:.1f} MiB"
            print(f"minute {minute}: {requests} requests, {memory}, {l2['leases']} leases", flush=True)
            assert l2["leases"] == 0 and server.complete(prompt(9), 16, id_slot=0) == canary
