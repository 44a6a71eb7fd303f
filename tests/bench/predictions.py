"""`expert-arena plan` against measured decode, at four budgets, on Granite, a sparser Q4_K_M of it, and a generated model.

The disk is throttled to a steady rate, as a virtual one can burst for longer than a short run lasts.
"""

import dataclasses
import json
import tempfile
from pathlib import Path

from models import write_model
from places import CACHE, COMMAND, GRANITE, HOST, STOCK
from throttled import run, slow_copy

from harness.model import QWEN3_30B_A3B


def check(original, scratch):
    with slow_copy(original, scratch) as (model, wrapper, throttle):

        def report(verb, *arguments):
            return json.loads(run(*wrapper, COMMAND, verb, model, "--json", "--programs", HOST, *map(str, arguments)))

        throttle(400)
        for share in (0.3, 0.5, 0.7, 1.0):
            mib = int(share * model.stat().st_size / 2**20)
            trace = scratch / f"{share}.jsonl"
            found = report("profile", "--tokens", 48, "--", "--expert-cache-l2-mib", mib, "--expert-cache-trace", trace)
            measured = 1 / found["seconds_per_token"]
            print(f"{original.name}, {mib} MiB: {measured:.1f} tokens/s, {1 - found['hit_rate']:.0%} missed")
            for name, flags in {"header": [], "trace": ["--trace", trace]}.items():
                speed = report("plan", "--l2-mib", mib, *flags)["predicted"]["tokens_per_second"]
                error = speed["likely"] / measured - 1
                span = f"{speed['low']:.1f} to {speed['high']:.1f}"
                print(f"  from the {name}: {error:+.0%} ({span}), {speed['miss_rate']:.0%} missed", flush=True)


def sparser_granite(path):
    top_4 = "granitemoe.expert_used_count=int:4"
    run(STOCK / "llama-quantize", "--allow-requantize", "--override-kv", top_4, GRANITE, path, "Q4_K_M")
    return path


SHAPE = dataclasses.replace(QWEN3_30B_A3B, layers=6, experts=64, vocabulary=32000)
for make in (
    lambda _: GRANITE,
    lambda folder: sparser_granite(folder / "granite-top-4.gguf"),
    lambda folder: write_model(folder / "generated.gguf", SHAPE),
):
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        check(make(Path(scratch)), Path(scratch))
