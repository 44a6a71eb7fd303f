"""A llama-server on loopback."""

import contextlib
import hashlib
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .shell import Failure, Word

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PATIENCE_S = 900


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, port: int, log_path: Path) -> None:
        self.port, self.log_path = port, log_path
        self.final_log = ""

    @property
    def log(self) -> str:
        return self.final_log or self.log_path.read_text(encoding="utf-8", errors="replace")

    def fetch(self, route: str, body: object = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{route}", data, {"Accept-Encoding": "gzip"})
        try:
            with LOOPBACK.open(request, timeout=PATIENCE_S) as reply:
                return bytes(reply.read())
        except OSError as error:
            raise Failure(f"{route}: {error}\n{self.log[-2000:]}") from error

    def json(self, route: str, body: object = None) -> Any:
        return json.loads(self.fetch(route, body))

    def complete(self, prompt: str | list[int], tokens: int) -> Any:
        greedy = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "n_probs": 1}
        reply = self.json("/completion", {"prompt": prompt, "n_predict": tokens, **greedy})
        if reply["timings"]["predicted_n"] != tokens:
            raise Failure(f"asked for {tokens} tokens, and got {reply['timings']['predicted_n']}")
        return reply


def token_hash(replies: Sequence[Any]) -> str:
    """Of ids and log-probabilities, since ids alone hide drift."""
    steps = [(step["id"], step["logprob"]) for reply in replies for step in reply["completion_probabilities"]]
    if not steps or any(logprob is None for _, logprob in steps):
        raise Failure("the output is empty or NaN")
    return hashlib.sha256(json.dumps(steps).encode()).hexdigest()[:16]


@contextlib.contextmanager
def serve(command: Sequence[Word], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        server = Server(free_port(), Path(scratch, "log"))
        words = [str(word) for word in (*command, "--host", "127.0.0.1", "--port", server.port)]
        with server.log_path.open("wb") as log:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=cwd)
        try:
            deadline = time.monotonic() + PATIENCE_S
            while True:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"llama-server did not start (status {process.poll()}):\n{server.log[-2000:]}")
                with contextlib.suppress(Failure):
                    server.fetch("/health")
                    break
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            server.final_log = server.log
