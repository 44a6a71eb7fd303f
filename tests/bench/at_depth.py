"""Races decode deep in a conversation, on qwen3_shape.py's model with everything in RAM. The first command is the base.

usage: at_depth.py DEPTH 'SERVER -m MODEL FLAGS' 'SERVER -m MODEL FLAGS' ...

The servers stay up and keep the prompt, so that many short rounds can be interleaved.
"""

import contextlib
import math
import random
import shlex
import statistics
import sys

from paired import ratio_and_interval
from serving import TypedServer

from harness import player
from harness.model import QWEN3_30B_A3B

ROUNDS = 30
TOKENS = 32


def timings(server, depth):
    request = {"prompt": player.tokens(QWEN3_30B_A3B, depth), "n_predict": TOKENS, "temperature": 0}
    reply = server.ok("/completion", request | {"cache_prompt": True})
    expected = server.ok("/detokenize", {"tokens": player.tokens(QWEN3_30B_A3B, TOKENS, depth)})
    assert reply["content"].strip() == expected["content"].strip(), reply["content"]
    return reply["timings"]


def main(depth, commands):
    with contextlib.ExitStack() as stack:
        shared_flags = ["-c", depth + 2 * TOKENS, "-np", 1, "-t", 2]
        servers = [stack.enter_context(TypedServer([*shlex.split(command), *shared_flags])) for command in commands]
        prefills = [timings(server, depth)["prompt_per_second"] for server in servers]
        speeds = {server: [] for server in servers}
        for _ in range(ROUNDS):
            for server in random.sample(servers, len(servers)):
                speeds[server].append(timings(server, depth)["predicted_per_second"])
        for command, server, prefill in zip(commands, servers, prefills, strict=True):
            pairs = zip(speeds[server], speeds[servers[0]], strict=True)
            ratio, low, high = ratio_and_interval([math.log(own / base) for own, base in pairs])
            decode = statistics.median(speeds[server])
            print(f"{command}\n  prefill {prefill:.0f}, decode {decode:.1f}: {ratio:.2f}x ({low:.2f} to {high:.2f})")


main(int(sys.argv[1]), sys.argv[2:])
