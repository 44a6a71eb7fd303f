"""ggml's RPC server on loopback: a GPU-type device whose results are the CPU's, bit for bit."""

import contextlib
import socket
import subprocess

from places import STOCK
from serving import wait_until

from harness.server import free_port


def accepts(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Device:
    """It serves one client at a time."""

    def __init__(self, threads=1):
        self.port = free_port()
        command = [STOCK / "ggml-rpc-server", "-H", "127.0.0.1", "-p", str(self.port), "-d", "CPU", "-t", str(threads)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def __enter__(self):
        wait_until(lambda: accepts(self.port))
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def endpoints(*devices):
    return ["--rpc", ",".join(f"127.0.0.1:{device.port}" for device in devices), "-fa", "on", "--fit", "off"]


def placement(*devices):
    """Layers on the devices, experts in host memory."""
    return [*endpoints(*devices), "-ngl", 99, "-cmoe"]
