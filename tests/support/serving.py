"""The harness's server with the tests' settings, and what the tests ask of it."""

import functools
import os
import random
import re
import signal
import tempfile
import time
from pathlib import Path

from places import HOST, STOCK

import harness.server
from harness.server import Refused, completion_request, steps_of  # noqa: F401 - tests take these from here

DEFAULTS = {"-c": 1024, "-np": 1}


def prompt(length, seed=0, vocabulary=120):
    return random.Random(seed).choices(range(3, vocabulary), k=length)


class TypedServer(harness.server.Server):
    """A command as a user types it, with only an address added. It must exit cleanly. `env` adds to this process's."""

    has_safe_stop = False

    def __init__(self, command, env=None):
        # Warm profiles and downloads go to a folder of this server's own.
        self.scratch = tempfile.TemporaryDirectory()
        own = {"EXPERT_ARENA_CACHE": self.scratch.name, "LLAMA_CACHE": self.scratch.name}
        super().__init__(command, os.environ | own | (env or {}))

    def stop(self):
        if not self.has_safe_stop:
            self.await_rest()
        super().stop()

    def await_rest(self):
        """Upstream's signal handler can hang if it interrupts the main thread at work, as just after a reply."""
        status = Path(f"/proc/{self.process.pid}/status")
        deadline = time.monotonic() + 1
        while self.process.poll() is None and time.monotonic() < deadline:
            if "(sleeping)" in status.read_text():
                return
            time.sleep(0.002)

    def __exit__(self, failure, *_):
        self.stop()
        if failure:
            print(self.log[-4000:])
        else:
            # The server sets its signal handler a moment after it is ready.
            status = self.process.returncode
            assert status in (0, -signal.SIGTERM), f"exit {status}\n{self.log[-4000:]}"


class Server(TypedServer):
    """With one slot and a short context, unless the flags say otherwise. Only the cache turns repacking off itself."""

    def __init__(self, programs, model, *flags, env=None, wrapper=()):
        command = [*wrapper, programs / "llama-server", "-t", 2]
        if "--expert-cache" not in flags and "run" not in wrapper:
            command.append("--no-repack")
        if model:
            command += ["-m", model]
        for flag, default in DEFAULTS.items():
            if flag not in flags:
                command += [flag, default]
        self.has_safe_stop = programs == HOST
        super().__init__([*command, *flags], env)


def stock(model, *flags, **options):
    return Server(STOCK, model, *flags, **options)


def cached(model, mib, *flags, **options):
    budget = [] if mib is None else ["--expert-cache-l2-mib", mib]
    return Server(HOST, model, "--expert-cache", *budget, *flags, **options)


def refusal(server):
    """The log of a server that must not start, and must not crash."""
    try:
        with server:
            raise AssertionError("the server started")
    except Refused as refused:
        assert str(refused).startswith("exit 1\n"), refused
        return str(refused)


@functools.cache
def budgets(model, *flags):
    """In MiB: the smallest budget, half of the experts, and all of them."""
    with cached(model, None, "--expert-cache-memory-report", *flags) as server:
        found = [re.search(rf"{words} (\d+) MiB", server.log) for words in ("smallest budget is", "all experts")]
    smallest, full = (int(match[1]) for match in found)
    return {"smallest": smallest, "half": max(smallest, full // 2), "full": full}


def conversation(server):
    """Short and long prompts, so that both decode and waves are met."""
    return [server.complete(prompt(length, seed)) for seed, length in enumerate((3, 70, 12))]


def drafted(server):
    reply = server.ok("/completion", completion_request(prompt(20), 32, n_probs=0, return_tokens=True))
    assert reply["timings"]["draft_n"] > 0
    return reply["tokens"], reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
