"""RPC servers on loopback: GPU-type devices whose results are the CPU's, bit for bit. Each serves one client at a time."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from .server import PATIENCE_S, free_port
from .shell import Failure, Word


class RpcServer:
    """The process starts at once. Entering waits until it listens, and leaving kills it."""

    def __init__(
        self, command: Sequence[Word], port: int, env: Mapping[str, str] | None = None, host: str = "127.0.0.1"
    ) -> None:
        """`env`, if given, is the whole environment."""
        self.host = host
        self.port = port
        self.address = f"{host}:{port}"
        self.log_folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.log_path = Path(self.log_folder.name, "log")
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log, env=env)

    def __enter__(self) -> Self:
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            if self.is_listening():
                return self
            time.sleep(0.01)
        self.stop()
        raise Failure(f"the RPC server did not start (status {self.process.returncode})\n{self.log}")

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class RpcDevice(RpcServer):
    """ggml's own."""

    def __init__(self, program: Path, threads: int | None = None, env: Mapping[str, str] | None = None) -> None:
        port = free_port()
        command: list[Word] = [program, "-H", "127.0.0.1", "-p", port, "-d", "CPU"]
        if threads is not None:
            command += ["-t", threads]
        super().__init__(command, port, env)
