"""A real llama-server on loopback, for the tests, the release gates and the GPU check."""

import hashlib
import json
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .shell import Failure, Word

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PATIENCE_S = 900
STOP_PATIENCE_S = 60

Prompt = str | list[int]
# For each generated token: its id and log-probability, then those of the likeliest tokens.
Steps = list[list[tuple[int, float]]]


class Refused(Failure):
    """The server exited before it was ready. The message is its status and its log."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def completion_request(text: Prompt, tokens: int = 8, **more: object) -> dict[str, object]:
    greedy = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "n_probs": 3}
    return {"prompt": text, "n_predict": tokens, **greedy, **more}


def steps_of(reply: Any) -> Steps:
    steps = reply["completion_probabilities"]
    if not steps or any(step["logprob"] is None for step in steps):
        raise Failure("the output is empty or NaN")
    return [[(top["id"], top["logprob"]) for top in (step, *step["top_logprobs"])] for step in steps]


def token_hash(answers: Sequence[Steps]) -> str:
    """Of ids and log-probabilities, since ids alone hide drift."""
    generated = [step[0] for steps in answers for step in steps]
    return hashlib.sha256(json.dumps(generated).encode()).hexdigest()[:16]


class Server:
    """The process starts at once. Entering waits until it is ready, and leaving stops it."""

    def __init__(self, command: Sequence[Word], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> None:
        """`env`, if given, is the whole environment."""
        self.port = free_port()
        self.headers: dict[str, str] = {}
        self.log_folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.log_path = Path(self.log_folder.name, "log")
        words = [str(word) for word in (*command, "--port", self.port)]
        if "--host" not in words:
            words += ["--host", "127.0.0.1"]
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=cwd)

    def __enter__(self) -> "Server":
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            if self.is_ready():
                return self
            time.sleep(0.01)
        self.process.kill()
        status = self.process.wait()
        raise Refused(f"exit {status}\n{self.log}")

    def __exit__(self, *_: object) -> None:
        self.stop()

    def is_ready(self) -> bool:
        try:
            status, _ = self.call("/health")
            if status != 200:
                return False
            # The server loses a signal that comes before its main loop has started, and this waits for that loop.
            self.call("/slots")
        except OSError:
            return False
        return True

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    @property
    def log(self) -> str:
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    def open(self, route: str, body: object = None, headers: Mapping[str, str] | None = None) -> Any:
        """The reply as a stream, whatever its status. A request with a body is a POST."""
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.port}{route}"
        request = urllib.request.Request(url, data, {**self.headers, **(headers or {})})
        try:
            return LOOPBACK.open(request, timeout=PATIENCE_S)
        except urllib.error.HTTPError as error:
            return error

    def call(self, route: str, body: object = None, headers: Mapping[str, str] | None = None) -> tuple[int, Any]:
        """The status, and the reply as JSON or as text."""
        with self.open(route, body, headers) as reply:
            text = reply.read().decode()
        if "json" in reply.headers.get("Content-Type", ""):
            return reply.status, json.loads(text)
        return reply.status, text

    def ok(self, route: str, body: object = None) -> Any:
        try:
            status, reply = self.call(route, body)
        except OSError as error:
            raise Failure(f"{route}: {error}\n{self.log[-2000:]}") from error
        if status != 200:
            raise Failure(f"{route}: status {status}: {reply}")
        return reply

    def generate(self, text: Prompt, tokens: int, **more: object) -> Any:
        """The whole reply to a greedy completion."""
        reply = self.ok("/completion", completion_request(text, tokens, **more))
        generated = reply["timings"]["predicted_n"]
        if generated != tokens:
            raise Failure(f"asked for {tokens} tokens, and got {generated}")
        return reply

    def complete(self, text: Prompt, tokens: int = 8, **more: object) -> Steps:
        return steps_of(self.generate(text, tokens, **more))

    def stats(self) -> Any:
        return self.ok("/expert-cache")
