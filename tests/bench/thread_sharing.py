"""Barriers, chunks and wake-ups for each generated token, by the number of threads. It needs a host with OpenMP."""

import struct
import subprocess
import tempfile
from pathlib import Path

from places import GRANITE
from serving import cached, completion_request

TOKENS = 32
BUDGET_MIB = 750


def counts_after(server, counts_file, tokens):
    server.ok("/completion", completion_request("Why is the sea salty?", tokens, cache_prompt=True))
    return (*struct.unpack("3Q", counts_file.read_bytes()), server.stats()["l2"]["misses"])


with tempfile.TemporaryDirectory() as folder:
    counter = Path(folder, "counter.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", counter, Path(__file__).with_name("count_sharing.c")], check=True)
    counts_file = Path(folder, "counts")
    counts_file.write_bytes(bytes(24))
    env = {"LD_PRELOAD": str(counter), "COUNTS_FILE": str(counts_file), "OMP_WAIT_POLICY": "passive"}
    for threads in (2, 4, 8, 16, 64):
        with cached(GRANITE, BUDGET_MIB, "-t", threads, env=env) as server:
            before = counts_after(server, counts_file, TOKENS)
            after = counts_after(server, counts_file, TOKENS)
        barriers, chunks, sleeps, misses = ((end - start) / TOKENS for start, end in zip(before, after, strict=True))
        print(
            f"{threads} threads: {barriers / threads:.0f} barriers, {chunks:.0f} chunks, {misses:.1f} misses,", end=" "
        )
        print(f"{sleeps:.0f} wake-ups ({sleeps / threads:.1f} for each thread)")
