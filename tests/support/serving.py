"""A real llama-server on loopback."""

import contextlib
import functools
import json
import os
import random
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from places import HOST, STOCK

from harness.server import LOOPBACK, free_port

PATIENCE_S = 600


class Refused(Exception):
    """The server exited before it was ready. The message is its log."""


def prompt(length, seed=0, vocabulary=120):
    return random.Random(seed).choices(range(3, vocabulary), k=length)


def completion_request(text, tokens=8, **more):
    greedy = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "n_probs": 3}
    return {"prompt": text, "n_predict": tokens, **greedy, **more}


def steps_of(reply):
    steps = reply["completion_probabilities"]
    assert steps and all(step["logprob"] is not None for step in steps), "the output is empty or NaN"
    return [[(top["id"], top["logprob"]) for top in (step, *step["top_logprobs"])] for step in steps]


class Server:
    def __init__(self, programs, model, *flags, env=None, wrapper=()):
        self.port = free_port()
        self.scratch = tempfile.TemporaryDirectory()
        self.log_path = Path(self.scratch.name, "log")
        self.headers = {}
        command = [*wrapper, programs / "llama-server", *(["-m", model] if model else []), "--no-repack", "-t", 2]
        command += ["--host", "127.0.0.1", "--port", self.port]
        for flag, default in {"-c": 1024, "-np": 1}.items():
            command += [] if flag in flags else [flag, default]
        # Warm profiles and downloads go to a folder of this server's own.
        own = {"EXPERT_ARENA_CACHE": self.scratch.name, "LLAMA_CACHE": self.scratch.name}
        with self.log_path.open("wb") as log:
            arguments = [str(word) for word in (*command, *flags)]
            self.process = subprocess.Popen(arguments, stdout=log, stderr=log, env=os.environ | own | (env or {}))

    def __enter__(self):
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self.call("/health")[0] == 200:
                    # The server loses a signal that comes before its main loop has started.
                    self.call("/slots")
                    return self
            time.sleep(0.01)
        self.process.kill()
        raise Refused(f"exit {self.process.wait()}\n{self.log}")

    def __exit__(self, failure, *_):
        self.stop()
        if failure:
            print(self.log[-4000:])
        else:
            # The server sets its signal handler a moment after it is ready.
            assert self.process.returncode in (0, -signal.SIGTERM), self.log[-4000:]

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def open(self, route, body=None, headers=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{route}", data, self.headers | (headers or {}))
        try:
            return LOOPBACK.open(request, timeout=PATIENCE_S)
        except urllib.error.HTTPError as error:
            return error

    def call(self, route, body=None, headers=None):
        with self.open(route, body, headers) as reply:
            text = reply.read().decode()
            return reply.status, json.loads(text) if "json" in reply.headers.get("Content-Type", "") else text

    def ok(self, route, body=None):
        status, reply = self.call(route, body)
        assert status == 200, reply
        return reply

    def complete(self, text, tokens=8, **more):
        return steps_of(self.ok("/completion", completion_request(text, tokens, **more)))

    def stats(self):
        return self.ok("/expert-cache")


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


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
