"""RPC devices and workers, and the flags that put a model on them."""

import os
import tempfile

from c_programs import preloadable
from places import COMMAND, HOST, STOCK

from harness.rpc import RpcDevice, RpcServer
from harness.server import free_port


class Device(RpcDevice):
    def __init__(self, threads=1):
        super().__init__(STOCK / "ggml-rpc-server", threads)


class DeviceSize:
    """The variables that give a device so many MiB, and a way to change that later."""

    def __init__(self, folder, mib):
        self.file = folder / "device-bytes"
        self.variables = {"LD_PRELOAD": preloadable("sized_device.c", folder), "DEVICE_BYTES_FILE": str(self.file)}
        self.set(mib)

    def set(self, mib):
        self.file.with_suffix(".new").write_text(str(int(mib * 2**20)))
        self.file.with_suffix(".new").replace(self.file)

    def device(self, threads=2):
        """It refuses buffers beyond its size."""
        return RpcDevice(
            STOCK / "ggml-rpc-server", threads, os.environ | self.variables | {"DEVICE_COUNTS_BUFFERS": "1"}
        )


def endpoints(*devices):
    return ["--rpc", ",".join(device.address for device in devices), "-fa", "on", "--fit", "off"]


def placement(*devices):
    """Layers on the devices, experts in RAM."""
    return [*endpoints(*devices), "-ngl", 99, "-cmoe"]


class Worker(RpcServer):
    """`expert-arena worker`, with a cache directory of its own unless `env` gives one."""

    def __init__(self, model, mib=None, *flags, port=None, env=None, wrapper=(), host=None, programs=HOST):
        self.scratch = tempfile.TemporaryDirectory()
        port = port or free_port()
        command = [*wrapper, COMMAND, "worker", model, "--port", port, "--programs", programs, *flags]
        if mib is not None:
            command += ["--expert-cache-l2-mib", mib]
        if host is not None:
            command += ["--host", host]
        variables = os.environ | {"EXPERT_ARENA_CACHE": self.scratch.name} | (env or {})
        super().__init__(command, port, variables, host or "127.0.0.1")


def split(servers, *counts):
    """Stock's flags that give each RPC server so many of the last layers. The last one also gets the output."""
    shares = [*counts[:-1], counts[-1] + 1]
    addresses = ",".join(server.address for server in servers)
    return ["--rpc", addresses, "--fit", "off", "-ngl", sum(shares), "-ts", ",".join(map(str, shares))]
