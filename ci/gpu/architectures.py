"""Every architecture on the device, several at a time."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.architectures import LEFT_OUT, build_generator, generate
from harness.server import Prompt, Server, Steps
from harness.shell import Failure, Word, say

from .trials import LONG_PROMPT, DeviceOpener, Result

FLAGS: list[Word] = ["-ngl", 99, "-cmoe", "--fit", "off", "--no-repack", "--no-warmup", "-t", 1, "-np", 1, "-c", 256]
OURS: list[Word] = ["--expert-cache", "--no-expert-cache-warm"]
WITH_L1: list[Word] = [*OURS, "--expert-cache-l1-k", 12]
MOST_AT_ONCE = 8
LOOPING = ["metis16"]


def difference_in(model: Path, server: Path, open_device: DeviceOpener) -> str | None:
    def answer(prompt: Prompt, *flags: Word) -> Steps:
        with Server([server, "-m", model, *FLAGS, "-ub", 64, *flags], os.environ | device) as running:
            return running.complete(prompt, 16)

    def refuses_l1() -> bool:
        try:
            answer([9], *WITH_L1)
        except Failure as error:
            return "cannot have an L1" in str(error)
        return False

    with open_device() as device:
        try:
            if model.name.removesuffix("-moe.gguf") in LOOPING:
                if not refuses_l1():
                    return "a model that loops was not refused an L1"
            # From one token every batch is decode, where upstream's cache builds the same graph as ours.
            elif answer([9], *WITH_L1) != answer([9], "--moe-cache-mib", 256):
                return "NOT EXACT: with an L1, decode differs from upstream's cache"
            if answer(LONG_PROMPT[:200], *OURS) != answer(LONG_PROMPT[:200]):
                return "NOT EXACT: a prompt's output differs from stock's"
        except Failure as error:
            return str(error)[-400:]
    return None


def compare(source: Path, programs: Path, open_device: DeviceOpener, pattern: str) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        generated = generate(build_generator(source, programs, Path(scratch)), Path(scratch, "models"), pattern)
        models = {path.name.removesuffix("-moe.gguf"): path for path in generated}
        names = [name for name in models if name not in LEFT_OUT]
        with ThreadPoolExecutor(min(MOST_AT_ONCE, os.cpu_count() or 1)) as pool:
            found = list(
                pool.map(lambda name: difference_in(models[name], programs / "llama-server", open_device), names)
            )
    problems = [f"{name}: {problem}" for name, problem in zip(names, found, strict=True) if problem]
    say(f"{len(names) - len(problems)} of {len(names)} architectures are exact")
    return Result({"compared": names}, problems)
