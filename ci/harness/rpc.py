"""ggml's RPC server on loopback: a GPU-type device whose results are the CPU's, bit for bit."""

import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from .server import PATIENCE_S, free_port
from .shell import Failure


class RpcDevice:
    """It serves one client at a time."""

    def __init__(self, program: Path, threads: int | None = None, env: Mapping[str, str] | None = None) -> None:
        """`env`, if given, is the whole environment."""
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        command = [str(program), "-H", "127.0.0.1", "-p", str(self.port), "-d", "CPU"]
        if threads is not None:
            command += ["-t", str(threads)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env)

    def __enter__(self) -> "RpcDevice":
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            if self.is_listening():
                return self
            time.sleep(0.01)
        self.stop()
        raise Failure(f"ggml-rpc-server did not start (status {self.process.returncode})")

    def __exit__(self, *_: object) -> None:
        self.stop()

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
