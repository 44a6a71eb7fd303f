"""RPC devices, and the flags that put a model on them."""

import os

from c_programs import preloadable
from places import STOCK

from harness.rpc import RpcDevice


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
